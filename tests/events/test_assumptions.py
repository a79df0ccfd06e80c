"""Orders, units and sensors that a file leaves unsaid, and users' own transforms."""

import numpy as np
import pytest

import headrace as hr
from headrace.base.locks import user_code
from headrace.events.tools import detect, encode
from tests.events import writers
from tests.events.reference import made_up

pytestmark = pytest.mark.filterwarnings("error::headrace.DataWarning")
EVENTS = made_up(600, (128, 100))
SCALES = {"s": 1e-6, "ms": 1e-3, "us": 1, "ns": 1000}


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def table(path, order, unit):
    rows = np.stack([EVENTS[c] * (SCALES[unit] if c == "t" else 1) for c in order], axis=1)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".h5":
        return saved(path, writers.hdf5({"events": rows}))
    {".npy": np.save, ".npz": np.savez, ".txt": np.savetxt}[path.suffix](path, rows)
    return path


@pytest.mark.parametrize("suffix", ["npy", "npz", "txt", "h5"])
@pytest.mark.parametrize("unit", SCALES)
@pytest.mark.parametrize("order", ["xytp", "pyxt"])
def test_the_advice_on_a_table_works(tmp_path, order, unit, suffix):
    path = table(tmp_path / f"wave/a.{suffix}", order, unit)
    with pytest.raises(hr.DataError, match=f"a.{suffix}: .*columns="):
        hr.events.read(path)
    options = {"columns": order, "time_unit": unit}
    assert hr.events.read(path, **options).tolist() == EVENTS.tolist()
    source = hr.events.open(tmp_path, dataset="folder", representation="events", **options)
    assert source[0]["events"].tolist() == list(map(list, EVENTS.tolist()))


def test_doubtful_units(tmp_path):
    np.savez(tmp_path / "a.npz", t=EVENTS["t"] / 1e6, **{name: EVENTS[name] for name in "xyp"})
    for path in (tmp_path / "a.npz", table(tmp_path / "a.npy", "xypt", "s")):
        with pytest.raises(hr.DataError, match="collapse.*time_unit"):
            hr.events.read(path)
        assert hr.events.read(path, time_unit="s").tolist() == EVENTS.tolist()
    for name, order, unit in [
        ("b.npy", "xypt", "us"),
        ("b.txt", "txyp", "ms"),
        ("b.h5", "txyp", "ns"),
    ]:
        with pytest.warns(hr.DataWarning, match="time_unit"):
            hr.events.read(table(tmp_path / name, order, unit))


@pytest.mark.parametrize(
    "content",
    [
        "0.000005 1 2 1\r0.25 3 4 -1",
        "\ufeffMy camera\r\n\r\nX;Y;Polarity;Time (ms)\r\n1;2;1;0,005\r\n;;;\r\n3;4;0;250\r\n",
        "# timestamp [ns] x y polarity\n5999 1 2 1\n# a note\n\n250000000  3\t4 0\n",
        ',t,x,y,p,note\n0,5,1,2,True,a\n1,"250000", 3, 4,False,"b, c"\n',
        "t,x,y,p\nms,px,px,-\n0.005,1,2,1\n250,3,4,0\n",
        "% by hand\n5,1,2,1,\n250000,3,4,0,\n",
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    events = hr.events.read(saved(tmp_path / "a.csv", content.encode()))
    assert events.tolist() == [(5, 1, 2, 1), (250_000, 3, 4, 0)]


@pytest.mark.parametrize("line", ["7,1,2", "7,1,2,1,5", "7,,2,1", "#REF!,1,2,1", "1.5E+15,1,2,1"])
def test_bad_lines_are_named(tmp_path, line):
    with pytest.raises(hr.DataError, match="a.csv: Line 3 "):
        hr.events.read(saved(tmp_path / "a.csv", f"t,x,y,p\n5,1,2,1\n{line}\n".encode()))


def test_nanoseconds_since_1970_stay_exact(tmp_path):
    path = saved(tmp_path / "a.txt", b"1600000000000000999 1 2 1\n")
    with pytest.raises(hr.DataError, match="too large.*time_unit"):
        hr.events.read(path)
    assert hr.events.read(path, time_unit="ns")["t"].tolist() == [1_600_000_000_000_000]


def test_a_cut_line(tmp_path):
    with pytest.warns(hr.DataWarning, match="cut short"):
        events = hr.events.read(saved(tmp_path / "a.txt", writers.text(EVENTS)[:-4]))
    assert events.tolist() == EVENTS[:-1].tolist()


def test_blosc_and_prophesees_codec(tmp_path):
    plugin = pytest.importorskip("hdf5plugin")
    path = saved(tmp_path / "a.h5", writers.dsec(EVENTS, **plugin.Blosc("zstd")))
    assert hr.events.read(path).tolist() == EVENTS.tolist()
    content = writers.hdf5({"CD/events": EVENTS}, compression=36559, allow_unknown_filter=True)
    with pytest.raises(hr.DataError, match="ECF"):
        hr.events.read(saved(tmp_path / "b.h5", content))


def test_evt21_vectors(tmp_path):
    words = np.array(
        [1, 8 << 60 | 2 << 32, *[1 << 60 | 3 << 54 | 64 << 43 | 2**33 - 1] * 99], "<u8"
    )
    path = saved(tmp_path / "a.raw", b"% format EVT21;endianness=little\n% end\n" + words.tobytes())
    assert hr.events.read(path).tolist() == [(131, 64 + x, 1, 1) for x in range(32)] * 99


def test_formats_told_by_their_data(tmp_path):
    content = encode.aedat_2(EVENTS, "davis").replace(b"AEChip", b"Remark")
    with pytest.warns(hr.DataWarning, match="chip='davis'"):
        assert hr.events.read(saved(tmp_path / "a.aedat", content)).tolist() == EVENTS.tolist()
    with pytest.warns(hr.DataWarning, match="do not rise"):
        hr.events.read(saved(tmp_path / "a.bin", np.random.default_rng(0).bytes(1000)))


def test_sensors(tmp_path):
    saved(tmp_path / "a/wave/1.raw", writers.evt21(EVENTS, header=b"% evt 2.1\n% system_ID 49\n"))
    source = hr.events.open(tmp_path / "a", dataset="folder", size=None, n_time_bins=1)
    assert source.spec["frames"].shape == (1, 2, 720, 1280)
    for number, events in enumerate([EVENTS, EVENTS[EVENTS["x"] < 50]]):
        saved(tmp_path / f"b/wave/{number}.csv", writers.csv(events))
    with pytest.warns(hr.DataWarning, match="Give sensor_size"):
        list(hr.events.open(tmp_path / "b", dataset="folder"))


def test_files_that_are_left_out_are_counted(tmp_path):
    for name in ("wave/1.csv", "wave/2.bag", "loose.csv"):
        saved(tmp_path / name, writers.csv(EVENTS))
    saved(tmp_path / "wave/notes.txt", b"Taken on 3 May\n")
    with pytest.warns(hr.DataWarning, match="3 file.* left out"):
        assert len(hr.events.open(tmp_path, dataset="folder")) == 1
    with pytest.raises(ValueError, match="not a dict"):
        hr.events.open(tmp_path, dataset="folder", augment={"flip": False})


def off_the_sensor(events):
    assert user_code.is_held_here()
    events["x"] += 500
    return events


def without_a_side_file(frames):
    assert user_code.is_held_here()
    raise hr.DataError("No side file.")


@pytest.mark.parametrize(
    "options",
    [
        {"event_transform": off_the_sensor},
        {"event_transform": lambda events: events["x"]},
        {"frame_transform": without_a_side_file},
    ],
)
def test_transforms_take_their_own_blame(tmp_path, options):
    saved(tmp_path / "wave/1.csv", writers.csv(EVENTS))
    with pytest.raises(ValueError, match=f"in {next(iter(options))} failed"):
        list(hr.Loader(hr.events.open(tmp_path, dataset="folder", **options), 1, on_error="skip"))


def test_evt3_with_only_its_first_time_high_word_is_warned_of(tmp_path):
    times = np.arange(0, 20_000, 500)
    words = [0x8000, *(word for time in times for word in (0x6000 | time % 4096, 0x2001))]
    path = saved(tmp_path / "a.raw", b"% evt 3.0\n" + np.array(words, "<u2").tobytes())
    with pytest.warns(hr.DataWarning, match="start again every 4,096"):
        hr.events.read(path)


def test_recordings_that_span_splits_are_warned_of(tmp_path):
    for split in ("train", "test"):
        saved(tmp_path / split / "a.dat", encode.dat(EVENTS))
    with pytest.warns(hr.DataWarning, match=r"several splits \(train, test\)"):
        hr.events.open(tmp_path, dataset="recordings")
    assert len(hr.events.open([tmp_path], dataset="recordings")) == 2
    assert len(hr.events.open(tmp_path, dataset="recordings", split="all")) == 2


def test_a_folder_of_recordings_without_classes_is_recognised(tmp_path):
    saved(tmp_path / "a.dat", encode.dat(EVENTS))
    assert detect.recognise(str(tmp_path)) == {"dataset": "recordings"}


def test_a_stray_time_does_not_give_millions_of_empty_windows(tmp_path):
    events = EVENTS.copy()
    events["t"][-1] = 2_000_000_000
    path = saved(tmp_path / "a.dat", encode.dat(events))
    with pytest.raises(hr.DataError, match="windows would be empty"):
        hr.events.open(path, dataset="recordings", sample_window=1000)
