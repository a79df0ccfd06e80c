import io
import struct
import warnings

import lz4.frame
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.events.formats import aedat4, base, reading, time_index
from headrace.events.tools import encode
from headrace.formats.codecs.lz4 import NO_ROOM, decompress_frame
from tests.events import writers
from tests.events.reference import events_of, made_up

SENSOR = (128, 100)
CUT_SUFFIXES = ("bin", "dat", "raw", "aedat", "aedat4", "npy")
# The suffix, the encoder, and a first time that is just before the format's clock overflows.
FORMATS = {
    "atis": ("bin", encode.atis, 0),
    "dat": ("dat", encode.dat, 2**32 - 20_000),
    "evt2": ("raw", lambda e: encode.evt2(e, SENSOR), 2**34 - 20_000),
    "evt3": ("raw", lambda e: encode.evt3(e, SENSOR), 2**24 - 20_000),
    "dvs128": ("aedat", encode.aedat_2, 2**32 - 20_000),
    "davis": ("aedat", lambda e: encode.aedat_2(e, "davis"), 2**32 - 20_000),
    "aedat3": ("aedat", lambda e: encode.aedat_3(e, 70), 2**31 - 20_000),
    "plain": ("aedat4", lambda e: encode.aedat_4(e, SENSOR, "none", 70), 1_600_000_000_000_000),
    "lz4": ("aedat4", lambda e: encode.aedat_4(e, SENSOR, "lz4", 70), 1_600_000_000_000_000),
    "zstd": ("aedat4", lambda e: encode.aedat_4(e, SENSOR, "zstd", 70), 1_600_000_000_000_000),
    "npy": ("npy", encode.npy, 0),
    "npz": ("npz", encode.npz, 2**40),
    "stored npz": ("npz", lambda e: encode.npz(e, compressed=False), 0),
    "imagenet npz": ("npz", writers.n_imagenet, 0),
    "evt21": ("raw", writers.evt21, 2**34 - 20_000),
    "evt21 legacy": ("raw", lambda e: writers.evt21(e, legacy=True), 0),
    "text": ("txt", writers.text, 1_600_000_000_000_001),
    "csv": ("csv", writers.csv, 2**40),
    "dsec": ("h5", writers.dsec, 2**40),
    "mvsec": ("hdf5", writers.mvsec, 1_500_000_000_000_000),
    "seconds": ("h5", writers.seconds, 1),
}


@pytest.fixture(scope="module")
def read_bytes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")

    def read(content, suffix, **options):
        path = folder / f"recording.{suffix}"
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        return hr.events.read(path, **options)

    return read


@pytest.fixture
def small_pieces(monkeypatch):
    """Treat a file of a few kilobytes as if it were large."""
    monkeypatch.setattr(base, "SMALL_FILE_BYTES", 0)
    for module in (base, reading):
        monkeypatch.setattr(module, "PIECE_BYTES", 333)
    for name in ("_LEAST_BYTES", "_MOST_BYTES"):
        monkeypatch.setattr(time_index, name, 201)


def example(name, count=600):
    suffix, write, start = FORMATS[name]
    events = made_up(count, SENSOR, start=start)
    events["t"][:1] = start
    return events, write(events), suffix


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("count", [0, 1, 600])
def test_round_trip_across_the_clocks_overflow(read_bytes, name, count):
    events, content, suffix = example(name, count)
    with warnings.catch_warnings(action="error"):
        assert read_bytes(content, suffix).tolist() == events.tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_pieces_and_time_ranges(name, tmp_path, small_pieces):
    events, content, suffix = example(name)
    (path := tmp_path / f"long.{suffix}").write_bytes(content)
    pieces = list(hr.events.read_pieces(path, count=250))
    assert [len(piece) for piece in pieces] == [250, 250, 100]
    assert np.concatenate(pieces).tolist() == hr.events.read(path).tolist() == events.tolist()
    times = events["t"].tolist()
    for start, end in [(times[300], times[500]), (None, times[9]), (times[-1], None), (-9, -5)]:
        wanted = [e for e in events.tolist() if (start or -99) <= e[0] < (end or 2**62)]
        assert hr.events.read(path, start_time=start, end_time=end).tolist() == wanted


def test_a_time_range_reads_only_its_part_and_finds_stragglers(tmp_path, small_pieces, monkeypatch):
    events = made_up(3000)
    events["t"][-1] = events["t"][5]
    (path := tmp_path / "long.bin").write_bytes(encode.atis(events))
    hr.events.read(path, end_time=0)
    sizes, read = [], base.Content.read
    monkeypatch.setattr(base.Content, "read", lambda *a: sizes.append(a[2] - a[1]) or read(*a))
    assert hr.events.read(path, end_time=900).tolist() == events[events["t"] < 900].tolist()
    assert sum(sizes) < 1000


@pytest.mark.parametrize("name", [n for n in FORMATS if FORMATS[n][0] in CUT_SUFFIXES])
def test_a_cut_file_gives_its_whole_records(read_bytes, name):
    events, content, suffix = example(name)
    with pytest.warns(hr.DataWarning, match=f"recording.{suffix}.*cut short"):
        found = read_bytes(content[:-1], suffix)
    assert found.tolist() == events[: 560 if suffix == "aedat4" else -1].tolist()


def test_a_cut_header_is_not_taken_for_events(read_bytes):
    with pytest.warns(hr.DataWarning):
        assert len(read_bytes(b"#!AER-DAT2.0\r\n# created by a recorder that", "aedat")) == 0


def test_atis_overflow_records(read_bytes):
    content = bytes([37, 32, 0x80, 1, 2, 0, 240, 0, 0, 0, 3, 4, 0, 0, 5])
    assert read_bytes(content, "bin").tolist() == [(258, 37, 32, 1), (8197, 3, 4, 0)]


def test_aedat2_headers_chips_and_other_records(read_bytes):
    header = b"#!AER-DAT2.0\n" + b"# a setting\n" * 20_000 + b"# AEChip: eu.Davis346\n"
    event = 140 << 22 | 300 << 12 | 1 << 11  # Its first byte is "#".
    records = np.array([event, 7, 1 << 31, 8, 1 << 10, 9, 1 << 15, 10], ">u4").tobytes()
    assert read_bytes(header + records, "aedat").tolist() == [(7, 300, 140, 1), (10, 8, 0, 0)]
    assert read_bytes(header + records, "aedat", chip="dvs128")["t"].tolist() == [8, 9]


def test_aedat3_skips_other_packets_and_invalid_records(read_bytes):
    content = encode.aedat_3(events_of())
    content += struct.pack("<hh6i", 2, 1, 3, 4, 0, 2, 2, 2) + bytes(6)
    content += struct.pack("<hh6i6I", 1, 1, 8, 4, 2, 3, 2, 1, 2, 5, 3 << 17 | 4 << 2 | 3, 6, 1, 7)
    assert read_bytes(content, "aedat").tolist() == [(2**32 + 6, 3, 4, 1)]


def test_evt_words(read_bytes):
    words = [0x2025, 0x8001, 0x6009, 0x0007, 0xA001, 0x3810, 0x4801, 0x6005, 0x5F81, 0x4001]
    found = read_bytes(b"% evt 3.0\n% end\n" + np.array(words, "<u2").tobytes(), "raw").tolist()
    assert found == [(4105, 16, 7, 1), (4105, 27, 7, 1), *((4101, x, 7, 1) for x in (28, 35, 36))]
    words = [0x10000025, 0x80000002, 0xA0000000, 3 << 22 | 5 << 11 | 6]
    content = b"% format EVT2;height=9\r\n" + np.array(words, "<u4").tobytes()
    assert read_bytes(content, "raw").tolist() == [(131, 5, 6, 0)]


@pytest.mark.parametrize("name", ["evt3", "lz4", "zstd"])
def test_files_that_hold_far_more_events_than_their_size_suggests(read_bytes, name):
    events = events_of(*((5, x % 120, 3, 1) for x in range(30_000)))
    content = (
        encode.evt3(events, SENSOR)
        if name == "evt3"
        else encode.aedat_4(events, SENSOR, name, 20_000)
    )
    assert len(content) < len(events)
    assert read_bytes(content, FORMATS[name][0]).tolist() == events.tolist()


def test_aedat4_streams_and_trailing_index(read_bytes):
    events, content, _ = example("lz4")
    other = b'<node name="7"><attr key="typeIdentifier">FRME</attr></node>'
    old = b'<attr key="compression" type="string">LZ4</attr>\n'
    content = content.replace(old, b"").replace(
        b' path="/outInfo/">', b">" + other.ljust(len(old) + 17)
    )
    content += aedat4.PACKET_HEAD.pack(7, 4) + b"junk"
    content = content.replace(b"\xff" * 8, struct.pack("<q", len(content)), 1)
    assert read_bytes(content + b"an index", "aedat4").tolist() == events.tolist()
    with pytest.warns(hr.DataWarning):
        assert read_bytes(content[:-12], "aedat4").tolist() == events.tolist()


def test_a_second_aedat4_camera_is_mentioned(read_bytes):
    events, content, _ = example("lz4")
    other = b'<node name="7"><attr key="typeIdentifier">EVTS</attr></node>'
    old = b'<attr key="compression" type="string">LZ4</attr>\n'
    padded = b">" + other.ljust(len(old) + 17)
    content = content.replace(old, b"").replace(b' path="/outInfo/">', padded)
    with pytest.warns(hr.DataWarning, match="2 event streams"):
        assert read_bytes(content, "aedat4").tolist() == events.tolist()


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<i8", ">u2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_of_any_type(read_bytes, small_pieces, dtype, order):
    rows = np.array([[x, 2 * x, x % 2, x * 1.0005] for x in range(90)]).astype(dtype, order=order)
    wanted = [(int(t * 1000), x, y, p) for x, y, p, t in rows.tolist()]
    assert read_bytes(saved(rows), "npy").tolist() == wanted


def test_saved_records_and_signed_polarities(read_bytes):
    records = np.array([(1, 2, -1, 9), (3, 4, 1, 10)], [(name, ">i4") for name in "xypt"])
    assert read_bytes(saved(records), "npy").tolist() == [(9, 1, 2, 0), (10, 3, 4, 1)]


def zipped(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (b"", "dat", "empty"),
        (b"<html>", "aedat", "known format"),
        (b"#!AER-DAT1.0\r\n", "aedat", "version '1.0'"),
        (b"#!AER-DAT3.1\r\n", "aedat", "END-HEADER"),
        (b"#!AER-DAT3.1\r\n#Format: SerializedTS\r\n#!END-HEADER\r\n", "aedat", "compressed"),
        (encode.aedat_3(events_of()) + b"\xff" * 28, "aedat", "makes no sense"),
        (b"#!AER-DAT4.0\r\n\xff\xff\xff\xff", "aedat4", "header claims"),
        (b"% Version 1\n\x00\x08", "dat", "Version 1"),
        (b"% Version 2\n\x0e\x08", "dat", "type 14"),
        (b"% format EVT4;height=1\n", "raw", "EVT4"),
        (b"% evt 2.1\n% endianness big\n", "raw", "endianness"),
        (b"% Date 2020\n", "raw", "no encoding"),
        (saved(np.zeros((4, 3))), "npy", r"shape \(4, 3\)"),
        (saved(np.array([[1, 1, 1, np.nan]])), "npy", "NaN"),
        (saved(np.array([[65536 + 3, 1, 1, 1]])), "npy", "out of range"),
        (zipped(frames=[1]), "npz", "frames, not t"),
        (zipped(t=[1], x=[1, 2], y=[1], p=[1]), "npz", "equally long"),
        (zipped(t=[1], x=[65539], y=[1], p=[1]), "npz", "x = 65539"),
        (zipped(t=[None], x=[1], y=[1], p=[1]), "npz", "pickled"),
        (zipped(t=[1], x=[1], y=[1], p=[1])[:-9], "npz", "whole zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file(read_bytes, content, suffix, message):
    with pytest.raises(hr.DataError, match=f"recording.{suffix}: .*{message}"):
        read_bytes(content, suffix)


EDITS = st.lists(st.tuples(st.floats(0, 0.999), st.binary(min_size=1, max_size=4)), max_size=4)


def edited(content, edits):
    changed = bytearray(content)
    for place, patch in edits:
        start = int(place * len(content))
        changed[start : start + len(patch)] = patch
    return bytes(changed)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::headrace.DataWarning")
@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name][0][0] != "h"])
@given(edits=EDITS, cut=st.sampled_from([0, 0, 0, 1, 30, 300, 600]))
def test_damage_gives_events_or_a_data_error(read_bytes, name, edits, cut):
    _, content, suffix = example(name, 80)
    try:
        events = read_bytes(edited(content, edits)[: -cut or None], suffix)
    except hr.DataError as error:
        named = error.path
    else:
        named = suffix
        assert set(events["p"].tolist()) <= {0, 1}
    assert named.endswith(suffix)


def unpacked(frame, room):
    out = np.empty(room, np.uint8)
    size = decompress_frame(np.frombuffer(frame, np.uint8), out)
    return size if size < 0 else out[:size].tobytes()


RUNS = st.lists(st.tuples(st.binary(max_size=40), st.integers(1, 3000)), max_size=6)
FLAGS = ("block_linked", "block_checksum", "content_checksum", "store_size")


@given(runs=RUNS, flags=st.fixed_dictionaries(dict.fromkeys(FLAGS, st.booleans())), edits=EDITS)
def test_lz4_agrees_with_the_library(runs, flags, edits):
    noise = np.random.default_rng(len(runs)).bytes(70_000 * (len(runs) == 1))
    plain = noise + b"".join(text * repeats for text, repeats in runs)
    frame = lz4.frame.compress(plain, **flags)
    assert unpacked(frame, len(plain) + 16) == plain
    assert unpacked(frame, len(plain) // 2) == (NO_ROOM if plain else b"")
    damaged = unpacked(edited(frame, edits), len(plain) + 16)
    if flags["content_checksum"]:
        assert damaged == plain or damaged < 0
