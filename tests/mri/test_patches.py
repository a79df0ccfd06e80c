import collections
import itertools

import numpy as np
import pytest

import headrace as hr
from headrace.io.files import File
from tests.mri.reference import SHAPE, cut, random_scan, write_folder

BOX = (6, 10, 4, 9, 12, 7)


def painted(boxes, shape):
    volume = np.zeros(shape, bool)
    for box in boxes:
        assert (box[3:] > box[:3]).all()
        volume[box[0] : box[3], box[1] : box[4], box[2] : box[5]] = True
    return volume


def corners(source, epoch=0):
    loader = hr.Loader(source, len(source), fields=("corner",), threads=0)
    return [tuple(corner) for corner in loader.batch(epoch, 0)[0].tolist()]


@pytest.fixture(scope="module", params=[{}, {"compression": "gzip", "chunks": (4, 16, 5, 1)}])
def folder(request, tmp_path_factory):
    scans = [random_scan(), random_scan((*SHAPE[:2], 12), 1)]
    root = tmp_path_factory.mktemp("patches")
    return write_folder(root, scans, boxes=[BOX], last_axis="RL", **request.param)


@pytest.mark.slow
@pytest.mark.parametrize("patch", [(8, 16, 16), (1, 21, 35), (15, 30, 7)])
@pytest.mark.parametrize("more", [{}, {"flip_rl": True}, {"flip_rl": True, "shape": (24, 9, 60)}])
def test_a_patch_is_a_mirrored_slice_of_the_whole(folder, small_tiles, patch, more):
    options = {"echo": "rss", "normalize": "standard_score", **more}
    wholes = {name: hr.mri.open(folder, scans=[name], **options)[0] for name in ("S0", "S1")}
    options |= {"patch": patch, "patches_per_scan": 8, "foreground": 0.5}
    source = hr.mri.open(folder, augment=True, **options)
    assert corners(source) == corners(hr.mri.open(folder, **options))
    for index, sample in enumerate(source):
        whole, mirrored = wholes[sample["scan_id"]], source.draws(index)["flip"]
        sample["lesion"] = painted(sample["boxes"], patch)
        whole["lesion"] = painted(whole["boxes"], whole["mask"].shape)
        for name in ("image", "mask", "lesion"):
            expected = np.flip(
                cut(whole[name], sample["corner"], patch), np.flatnonzero(mirrored) - 3
            )
            assert np.array_equal(sample[name], expected)
        assert np.array_equal(sample["orientation"] != whole["orientation"], mirrored)
        assert len(sample["box_id"]) == len(sample["boxes"])


def test_only_the_axes_named_are_mirrored(folder):
    source = hr.mri.open(folder, patch=2, patches_per_scan=30, augment="XY")
    drawn = {tuple(source.draws(index)["flip"]) for index in range(len(source))}
    assert drawn == set(itertools.product([False], [False, True], [False, True]))


def test_uniform_corners_cover_every_place_and_change_each_epoch(folder):
    source = hr.mri.open(folder, scans=["S0"], patch=(16, 20, 40), patches_per_scan=1200)
    counts = collections.Counter(corners(source))
    assert set(counts) == set(itertools.product(range(3), range(2), [0]))
    assert min(counts.values()) > 150
    assert corners(source, 1) != corners(source)


def test_every_labelled_voxel_is_as_likely_a_centre(tmp_path, small_tiles):
    arrays = random_scan(share=0)
    voxels = [(0, 0, 0), (10, 17, 8), (10, 18, 8), (11, 17, 9), (20, 34, 17)]
    for voxel in voxels:
        arrays["seg"][voxel][2:4] = True
    write_folder(tmp_path, [arrays, random_scan(share=0)])
    options = {"patch": (4, 5, 6), "patches_per_scan": 500}
    counts = collections.Counter(corners(hr.mri.open(tmp_path, foreground=1, **options))[:500])
    assert set(counts) == {(0, 0, 0), (6, 8, 14), (6, 8, 15), (7, 9, 14), (14, 16, 29)}
    assert min(counts.values()) > 70
    some = corners(hr.mri.open(tmp_path, foreground=0.3, **options))
    assert 110 < sum(corner in counts for corner in some[:500]) < 190
    assert some[500:] == corners(hr.mri.open(tmp_path, **options))[500:]


def test_a_patch_reads_little_of_the_file(tmp_path, monkeypatch):
    write_folder(tmp_path, [random_scan((64, 256, 16))])
    source = hr.mri.open(tmp_path, patch=8, normalize="standard_score", mmap=False)
    source[0]
    sizes, read = [], File.read
    monkeypatch.setattr(File, "read", lambda *given: sizes.append(given[2]) or read(*given))
    source.sample(0, epoch=1)
    assert 0 < sum(sizes) < (tmp_path / "image_files" / "S0.h5").stat().st_size / 20


def test_the_grid_ends_at_the_border(folder):
    source = hr.mri.open(folder, patch=(14, 10, 35), grid=True, overlap=(0, 4, 0))
    expected = [*itertools.product([0, 4], [0, 6, 11], [0]), (0, 0, 0), (0, 6, 0), (0, 11, 0)]
    assert corners(source) == expected
    assert source.groups().edges.tolist() == [0, 6, 9]
    assert source.describe(7) == "patch 1 of scan S1"


@pytest.mark.parametrize("layout", ["CZXY", "XYZC"])
@pytest.mark.parametrize("field", ["image", "mask"])
def test_stitching_gives_the_whole_scan_back(folder, layout, field):
    options = {"echo": "echo1-echo2-mc", "layout": layout}
    source = hr.mri.open(folder, patch=(14, 10, 16), grid=True, overlap=3, **options)
    stitcher, volumes = hr.mri.Stitcher(source), []
    for batch in hr.Loader(source, 7, shuffle=True, threads=0):
        volumes += stitcher.add(batch, batch[field]).items()
    assert sorted(name for name, _ in volumes) == ["S0", "S1"]
    for name, volume in volumes:
        whole = hr.mri.open(folder, scans=[name], **options)[0][field]
        assert volume.dtype == whole.dtype
        assert np.array_equal(volume, whole)


def test_stitching_averages_overlaps_and_refuses_misuse(folder):
    source = hr.mri.open(folder, scans=["S0"], patch=(10, 21, 35), grid=True)
    batch = hr.Loader(source, 2, threads=0).batch(0, 0)
    predictions = np.ones((2, 10, 21, 35)) * np.reshape([1, 3], (2, 1, 1, 1))
    volume = hr.mri.Stitcher(source).add(batch, predictions)["S0"]
    assert volume[:, 0, 0].tolist() == [1] * 8 + [2] * 2 + [3] * 8
    with pytest.raises(ValueError, match="Expected predictions"):
        hr.mri.Stitcher(source).add(batch, predictions[:, :9])
    with pytest.raises(ValueError, match="grid=True"):
        hr.mri.Stitcher(hr.mri.open(folder, patch=4))


@pytest.mark.heavy
def test_stitching_takes_tensors(folder):
    source = hr.mri.open(folder, scans=["S0"], patch=(10, 21, 35), grid=True)
    batch = hr.Loader(source, 2, threads=0, framework="torch").batch(0, 0)
    volumes = hr.mri.Stitcher(source).add(batch, batch["mask"].bfloat16().requires_grad_())
    assert np.array_equal(volumes["S0"], hr.mri.open(folder, scans=["S0"])[0]["mask"])
