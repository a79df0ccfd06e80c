import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.core.source import recipe_of
from headrace.mri.sample import figures
from headrace.mri.voxels import volume
from tests.mri.reference import (
    SHAPE,
    annotations,
    assert_close,
    cut,
    image_of,
    mask_of,
    random_scan,
    write_folder,
)

STORAGE = [
    {},
    {"compression": "gzip", "chunks": (4, 16, 5, 1)},
    {"compression": "gzip", "shuffle": True, "chunks": (*SHAPE, 6)},
    {"compression": "lzf", "chunks": (*SHAPE[:2], 1, 4)},
    {"chunks": (8, 8, 8, 6)},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scans = [random_scan(seed=seed) for seed in range(3)]
    return write_folder(tmp_path_factory.mktemp("skm"), scans, boxes=[(1, 2, 3, 4, 5, 6)])


@pytest.mark.slow
@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("mmap", [True, False])
def test_every_echo_and_normalisation(tmp_path, small_tiles, storage, mmap):
    arrays = random_scan()
    write_folder(tmp_path, [arrays], **storage)
    for echo in ("echo1", "echo2", "echo1-echo2-mc", "rss"):
        for method in (None, "zero_centered", "zero_one", "standard_score", "min_max"):
            sample = hr.mri.open(tmp_path, echo=echo, normalize=method, mmap=mmap)[0]
            assert_close(sample["image"], image_of(arrays, echo, method))
            assert np.array_equal(sample["mask"], mask_of(arrays))


@pytest.mark.parametrize("storage", STORAGE[:2])
@pytest.mark.parametrize("options", [{}, {"patch": 8, "foreground": 0.5}, {"patch": 16, "grid": 1}])
def test_contract(tmp_path, small_tiles, storage, options):
    scans = [random_scan(seed=seed) for seed in range(2)]
    write_folder(tmp_path, scans, boxes=[(1, 2, 3, 14, 15, 6)], **storage)
    source = hr.mri.open(tmp_path, normalize="standard_score", augment=True, **options)
    hr.testing.check_source(source, samples=3)


def test_fields(folder):
    source = hr.mri.open(folder)
    batch = hr.Loader(source, 2, threads=0).batch(0, 0)
    assert (batch["image"].dtype, batch["image"].shape) == (np.float32, (2, 1, 18, 21, 35))
    assert (batch["mask"].dtype, batch["mask"].shape) == (np.int32, (2, 18, 21, 35))
    assert batch["scan_id"].tolist() == ["S0", "S1"]
    assert batch["spacing"].tolist() == [[2, 0.25, 0.5]] * 2
    assert batch["orientation"].tolist() == [["LR", "SI", "AP"]] * 2
    assert batch["boxes"].tolist() == [[[3, 1, 2, 9, 5, 7]]] * 2
    details = [batch[f"box_{name}"][1, 0] for name in ("id", "category", "tissue", "confidence")]
    assert details == [2, 3, -1, 2]
    assert source.classes[3:] == ["tibial cartilage", "meniscus"]
    assert source.categories == {3: "Tear"}
    assert source.summary()["boxes"] == "3, 0 repaired"
    assert source.describe(2) == "scan S2"


def test_narrow_outputs_and_separate_labels(folder):
    options = {"dtype": "float16", "mask_dtype": "uint8", "aggregate_cartilage": False}
    sample = hr.mri.open(folder, normalize="min_max", **options)[0]
    wide = hr.mri.open(folder, normalize="min_max")[0]["image"]
    assert (wide.min(), wide.max()) == (0, 1)
    assert sample["image"].tobytes() == wide.astype(np.float16).tobytes()
    assert sample["mask"].dtype == np.uint8
    assert np.array_equal(sample["mask"], mask_of(random_scan(), np.arange(1, 7)))


@pytest.mark.parametrize("layout", ["ZXYC", "CXYZ", "YZXC"])
def test_layout(folder, layout):
    usual = hr.mri.open(folder, echo="echo1-echo2-mc")[0]
    sample = hr.mri.open(folder, echo="echo1-echo2-mc", layout=layout)[0]
    order = ["ZXY".index(letter) for letter in layout if letter != "C"]
    assert np.array_equal(sample["image"], np.einsum(f"CZXY->{layout}", usual["image"]))
    assert np.array_equal(sample["mask"], usual["mask"].transpose(order))
    assert np.array_equal(sample["spacing"], usual["spacing"][order])
    assert np.array_equal(sample["boxes"].reshape(2, 3), usual["boxes"].reshape(2, 3)[:, order])


def test_other_stored_types(tmp_path):
    arrays = random_scan()
    arrays["echo1"], arrays["echo2"] = arrays["echo1"].astype(">i2"), arrays["echo2"] / 2
    arrays["seg"] = arrays["seg"] * np.int8(-3)
    sample = hr.mri.open(write_folder(tmp_path, [arrays]), echo="echo1-echo2-mc")[0]
    assert np.array_equal(sample["image"], image_of(arrays, "echo1-echo2-mc"))
    assert np.array_equal(sample["mask"], mask_of(arrays))


@pytest.mark.parametrize("method", ["standard_score", "min_max"])
@pytest.mark.parametrize("shape", [SHAPE, (1, 1, 1)])
def test_a_constant_channel_gives_zeros(tmp_path, method, shape):
    arrays = random_scan(shape) | {"echo1": np.full(shape, 777, np.int16)}
    assert not hr.mri.open(write_folder(tmp_path, [arrays]), normalize=method)[0]["image"].any()


def test_mixed_depths_are_refused_padded_or_cropped(tmp_path):
    scans = [random_scan((8, 9, depth)) for depth in (4, 7)]
    write_folder(tmp_path, scans, boxes=[(0, 0, 1, 2, 2, 3), (0, 0, 5, 2, 2, 1)])
    with pytest.raises(ValueError, match=r"differ in shape.*shape=\(7, 8, 9\)"):
        hr.mri.open(tmp_path)
    source = hr.mri.open(tmp_path, shape=(5, 10, 6), normalize="standard_score")
    for sample, arrays in zip(source, scans, strict=True):
        scores = image_of(arrays, method="standard_score")
        assert_close(sample["image"], cut(scores, (0, 0, 0), (5, 10, 6)))
        assert np.array_equal(sample["mask"], cut(mask_of(arrays), (0, 0, 0), (5, 10, 6)))
        assert sample["boxes"].tolist() == [[1, 0, 0, 4, 2, 2]]


def test_flip_rl_turns_the_scan_before_padding(tmp_path):
    arrays = random_scan()
    write_folder(tmp_path, [arrays], last_axis="RL", boxes=[(1, 2, 3, 4, 5, 6)])
    assert hr.mri.open(tmp_path)[0]["orientation"][0] == "RL"
    sample = hr.mri.open(tmp_path, flip_rl=True, shape=(20, 21, 35))[0]
    assert np.array_equal(sample["image"][:, :18], image_of(arrays)[:, ::-1])
    assert np.array_equal(sample["mask"][:18], mask_of(arrays)[::-1])
    assert sample["boxes"].tolist() == [[9, 1, 2, 15, 5, 7]]
    assert sample["orientation"].tolist() == ["LR", "SI", "AP"]


def test_boxes_are_repaired_and_marked(tmp_path):
    listed = [(9, 8, 2, -4, 3, 5), (2478, 0, 0, -2470, 35, 18), (0.5, 0, 0, 1, 1, 1)]
    listed += [(30, 0, 0, 1, 1, 1), (0, 0, 0, *SHAPE)]
    sample = hr.mri.open(write_folder(tmp_path, [random_scan()], boxes=listed))[0]
    assert sample["boxes"].tolist() == [
        [2, 5, 8, 7, 9, 11],
        [0, 8, 0, 18, 21, 35],
        [0, 0, 0, 1, 2, 1],
        [0, 21, 0, 1, 21, 1],
        [0, 0, 0, 18, 21, 35],
    ]
    assert sample["box_repaired"].tolist() == [True, True, True, True, False]


def test_figures_are_found_once_and_again_when_the_file_changes(tmp_path, monkeypatch):
    write_folder(tmp_path, [random_scan()])
    first = hr.mri.open(tmp_path, normalize="standard_score")[0]["image"]
    with monkeypatch.context() as patch:
        patch.setattr(figures, "merged", None)
        source = hr.mri.open(tmp_path, normalize="standard_score")
        assert np.array_equal(hr.Loader(source, 1, threads=0).batch(0, 0)["image"][0], first)
    arrays = random_scan()
    arrays["echo1"] //= 4
    sample = hr.mri.open(write_folder(tmp_path, [arrays]), normalize="standard_score")[0]
    assert_close(sample["image"], image_of(arrays, method="standard_score"))


def test_versions_and_splits(tmp_path):
    write_folder(tmp_path, [random_scan()], split="test")
    annotations(tmp_path).parent.rename(tmp_path / "annotations" / "v0.0.1")
    assert len(hr.mri.open(tmp_path, split="test", version="v0.0.1")) == 1
    with pytest.raises(ValueError, match="version must be one of 'v0.0.1'"):
        hr.mri.open(tmp_path, split="test")


def test_fingerprint_follows_options_and_annotations_but_not_the_place(folder, tmp_path):
    moved = shutil.copytree(folder, tmp_path / "moved")
    usual = hr.mri.open(folder).fingerprint()
    assert hr.mri.open(moved).fingerprint() == usual
    for options in ({"echo": "echo2"}, {"aggregate_cartilage": False}, {"flip_rl": True}):
        assert hr.mri.open(folder, **options).fingerprint() != usual
    annotations(moved).write_text(annotations(moved).read_text().replace("[1, 2, 3", "[2, 2, 3"))
    assert hr.mri.open(moved).fingerprint() != usual


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"echo": "echo3"}, "echo must be"),
        ({"normalize": "robust"}, "normalize must be"),
        ({"split": "val"}, "no 'val' split here. It has train"),
        ({"layout": "ZCXY"}, "layout must be"),
        ({"mask_dtype": "float32"}, "mask_dtype must be"),
        ({"augment": "W"}, "augment must be"),
        ({"patch": (4, 4)}, "patch must be"),
        ({"shape": 100_000}, "at most"),
        ({"foreground": 0.5}, "foreground has no effect"),
        ({"patch": 4, "overlap": 1}, "overlap has no effect"),
        ({"patch": 4, "grid": True, "patches_per_scan": 2}, "patches_per_scan has no effect"),
        ({"patch": 4, "grid": True, "overlap": 4}, "overlap must be below"),
        ({"scans": ["S9"]}, "no scan 'S9'"),
        ({"labels": "x.nii"}, "labels is for NIfTI"),
    ],
)
def test_bad_options(folder, options, message):
    with pytest.raises(ValueError, match=message):
        hr.mri.open(folder, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seg": None}, "no 'seg'"),
        ({"echo2": None}, "no 'echo2'"),
        ({"seg": np.zeros((21, 35, 17, 6), bool)}, "needs 1-byte flags"),
        ({"seg": np.zeros((*SHAPE, 6), np.int16)}, "needs 1-byte flags"),
        ({"echo2": np.zeros((21, 35), np.int16)}, "of one shape"),
    ],
)
def test_bad_files_are_named_at_the_start(tmp_path, change, message):
    arrays = {name: a for name, a in (random_scan() | change).items() if a is not None}
    with pytest.raises(hr.DataError, match=f"S1.h5.*{message}"):
        hr.mri.open(write_folder(tmp_path, [random_scan(), arrays]), echo="rss")


def test_a_missing_file_and_an_empty_split(tmp_path):
    (write_folder(tmp_path, [random_scan()]) / "image_files" / "S0.h5").unlink()
    with pytest.raises(hr.DataError, match="S0.h5: There is no such file"):
        hr.mri.open(tmp_path)
    with pytest.raises(hr.DataError, match="train.json: The split lists no scans"):
        hr.mri.open(write_folder(tmp_path, []))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_annotations_saved_in_other_ways(tmp_path, encoding):
    path = annotations(write_folder(tmp_path, [random_scan()], boxes=[(1, 2, 3, 4, 5, 6)]))
    text = path.read_text().replace("Tear", "Lésion").replace('"id": 1', '"id": "1"')
    path.write_text(text.replace('"image_id": 1', '"image_id": 1.0'), encoding)
    source = hr.mri.open(tmp_path)
    assert source.categories == {3: "Lésion"}
    assert source[0]["boxes"].tolist() == [[3, 1, 2, 9, 5, 7]]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=6),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def spare_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("spare")
    write_folder(root, [random_scan((4, 4, 4))], boxes=[(1, 1, 1, 2, 2, 2)])
    return root, annotations(root).read_text()


@pytest.mark.slow
@given(st.data(), JSON_VALUES)
def test_any_annotation_is_read_or_refused(spare_folder, data, value):
    root, text = spare_folder
    document = json.loads(text)
    record = data.draw(st.sampled_from([document, *(items[0] for items in document.values())]))
    record[data.draw(st.sampled_from(list(record)))] = value
    annotations(root).write_text(json.dumps(document))
    try:
        boxes = hr.mri.open(root)[0]["boxes"]
    except hr.DataError:
        return
    assert ((boxes >= 0) & (boxes <= 4)).all()


def test_blank_chunks_are_skipped_only_where_they_lie(tmp_path):
    arrays = random_scan()
    source = hr.mri.open(write_folder(tmp_path, [arrays], **STORAGE[1]))
    for _ in range(2):
        assert np.array_equal(source[0]["mask"], mask_of(arrays))
    assert source._scans[0].labels._blank_chunks[0].all()


def test_blank_planes_are_skipped_only_where_they_lie(tmp_path, monkeypatch):
    arrays = random_scan()
    flags = arrays["seg"]
    flags[:4], flags[4:6, :-1] = False, False
    flags[5, -1, -1, 0] = True
    monkeypatch.setattr(volume, "_TILE_VOXELS", 2 * flags[0, :, :, 0].size)
    source = hr.mri.open(write_folder(tmp_path, [arrays]))
    for _ in range(2):
        assert np.array_equal(source[0]["mask"], mask_of(arrays))
    assert source._scans[0].labels._blank_planes[:6].tolist() == [True] * 4 + [False] * 2


def test_bricks_keep_the_contract(tmp_path):
    source = hr.mri.open(write_folder(tmp_path, [random_scan()]), normalize="min_max")
    images, labels = recipe_of(source).arguments["tables"]
    for table in (images, labels):
        hr.testing.check_source(table.source, samples=2)
