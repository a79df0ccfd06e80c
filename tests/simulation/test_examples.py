"""Windows, splits, ghost cells and normalisation of mattflow runs."""

import dataclasses
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import headrace as hr
from headrace.io.files import File
from headrace.simulation import Normalizer, Padding
from headrace.simulation.sample import arranger, frames
from headrace.simulation.sample.normalizer import BATCH_KINDS, KINDS
from headrace.testing import check_source
from tests.simulation import reference
from tests.simulation.reference import RAW, everything, joined, random_run, save_run

RUN, DROPS = random_run(), [0, 7, 8, 30, 90]


@pytest.fixture
def folder(tmp_path):
    return save_run(tmp_path / "run", RUN, DROPS)


def turned_inputs(source, batch, run=RUN):
    codes = [source.draws(index).get("symmetry", 0) for index in batch["index"]]
    pairs = zip(batch["frame"], codes, strict=True)
    return np.array([reference.turn(run[[label - 1, label - 2]], code) for label, code in pairs])


@pytest.mark.parametrize(("inputs", "targets", "stride"), [(1, 1, 1), (3, 2, 1), (2, 3, 2)])
def test_windows_skip_drops_among_labels(folder, inputs, targets, stride):
    options = {"input_steps": inputs, "target_steps": targets, "stride": stride}
    batch = everything(hr.simulation.open(folder, split="all", **RAW, **options))
    reach = (targets - 1) * stride
    labels = [
        label
        for label in range(inputs * stride, len(RUN) - reach)
        if not any(label - stride < drop <= label + reach for drop in DROPS)
    ]
    assert batch["frame"].tolist() == labels
    steps = np.array(labels)[:, None]
    assert_array_equal(batch["x"], joined(RUN[steps - stride * np.arange(1, inputs + 1)]))
    assert_array_equal(batch["y"], joined(RUN[steps + stride * np.arange(targets)]))


def test_splits_share_no_frame_and_keep_their_numbers(folder):
    def labels(split):
        source = hr.simulation.open(folder, split=split, split_ratio=0.5, frames=(5, 37))
        return everything(source)["frame"].tolist()

    assert labels("train") == [9, 10, 11, 12]
    assert labels("val") == list(range(15, 21))
    assert labels("test") == [label for label in range(23, 37) if label != 30]


@settings(max_examples=40)
@given(
    rows=st.integers(1, 19),
    columns=st.integers(1, 19),
    code=st.integers(0, 7),
    ghost=st.integers(0, 4),
    steps=st.integers(1, 4),
    layout=st.sampled_from(["CHW", "HWC"]),
)
def test_kernel_equals_numpy(tmp_path_factory, rows, columns, code, ghost, steps, layout):
    run = random_run(steps + 1, rows, rows if code > 3 else columns)
    ghost = min(ghost, *run.shape[2:])
    options = {"input_steps": steps, "ghost": ghost, "symmetries": code, "layout": layout}
    folder = save_run(tmp_path_factory.mktemp("run"), run)
    sample = hr.simulation.open(folder, split_ratio=1, **options)[0]
    *inputs, label = reference.turn(run, code)
    x = np.concatenate(reference.pad(np.array(inputs[::-1]), ghost))
    order = (0, 1, 2) if layout == "CHW" else (1, 2, 0)
    assert_array_equal(sample["x"], x.transpose(order))
    assert_array_equal(sample["y"], label.transpose(order))


@pytest.mark.parametrize(
    ("layout", "options", "is_mapped"),
    [
        ("BTCYX", {}, True),
        ("BTCYX", {"split": "test", "split_by": "trajectory", "frames": (1, 9)}, True),
        ("BTCYX", {"variables": [0, 1]}, False),
        ("BTCYX", {"variables": [0, 2, 1]}, False),
        ("BTCYX", {"dtype": "float64"}, False),
        ("TBCYX", {}, False),
    ],
)
def test_a_mapped_run_gives_the_batches_of_a_copied_one(tmp_path, layout, options, is_mapped):
    np.save(tmp_path / "runs.npy", random_run(100, 24, 24).reshape(10, 10, 3, 24, 24))
    options = {"stored_layout": layout, "normalize": "frame", **options}
    mapped, copied = (
        hr.Loader(hr.simulation.open(tmp_path / "runs.npy", mmap=mmap, **options), 100, threads=0)
        for mmap in (True, False)
    )
    for name, found in mapped.batch(0, 0).items():
        assert_array_equal(found, copied.batch(0, 0)[name])
    assert (mapped.report().cache_bytes > 0, copied.report().cache_bytes) == (is_mapped, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_non_temporal_stores_give_the_same_batch(tmp_path, monkeypatch, dtype):
    folder = save_run(tmp_path, random_run(12, 27, 27))
    source = hr.simulation.open(folder, normalize="channelwise_train_ds", dtype=dtype)
    expected = everything(source)
    monkeypatch.setattr(arranger, "_STREAMING_BYTES", 0)
    for name, found in everything(source).items():
        assert found.tobytes() == expected[name].tobytes()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_normalisation_follows_symmetry_and_padding(folder, kind, layout):
    def laid_out(values):
        return values if layout == "CHW" else np.moveaxis(values, 1, -1)

    source = hr.simulation.open(folder, normalize=kind, layout=layout)
    batch = everything(source)
    inputs = turned_inputs(source, batch)
    shift, scale = reference.figures(kind, inputs, RUN[:25])
    expected = laid_out(joined((reference.pad(inputs, 2) - shift) / scale))
    assert_allclose(batch["x"], expected, rtol=0, atol=1e-5)
    raw = everything(hr.simulation.open(folder, layout=layout))
    assert_array_equal(batch["y"], raw["y"])

    padded = source.padding(laid_out(joined(inputs)))
    assert_array_equal(padded, raw["x"])
    assert_array_equal(source.normalizer(padded), batch["x"])
    assert_array_equal(padded, raw["x"])
    assert_allclose(source.normalizer.inverse(batch["x"], padded), padded, rtol=0, atol=1e-5)
    newest = np.take(batch["x"], range(3), axis=1 if layout == "CHW" else -1)
    restored = source.normalizer.inverse(newest, padded)
    assert_allclose(restored, laid_out(reference.pad(inputs[:, 0], 2)), rtol=0, atol=1e-5)


@pytest.mark.parametrize("kind", [None, "custom", "frame", "channelwise_batch"])
def test_contract(folder, kind):
    check_source(hr.simulation.open(folder, normalize=kind, target_steps=2), samples=5)


def test_raw_frames_keep_the_contract(folder):
    check_source(hr.simulation.open(folder)._measured(None).source, samples=4)


@pytest.mark.parametrize("kind", BATCH_KINDS)
def test_batch_kinds_ignore_ranks_and_threads(folder, kind):
    source = hr.simulation.open(folder, normalize=kind)

    def epoch(size, **options):
        with hr.Loader(source, size, shuffle=True, **options) as loader:
            return [batch["x"][batch["valid"]] for batch in loader]

    ranks = [epoch(3, rank=rank, world_size=3, threads=2) for rank in range(3)]
    for whole, *parts in zip(epoch(9, threads=0), *ranks, strict=True):
        assert_array_equal(whole, np.concatenate(parts))


def test_pieces_change_nothing(folder, monkeypatch):
    source = hr.simulation.open(folder, normalize="batch")
    expected = everything(source)
    monkeypatch.setattr(frames, "PIECE_BYTES", 10_000)
    for name, values in everything(source).items():
        assert_array_equal(values, expected[name])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_dtypes_round_last(folder, dtype):
    wide, narrow = (
        everything(hr.simulation.open(folder, normalize="custom", dtype=name))
        for name in ("float32", dtype)
    )
    for name in "xy":
        assert narrow[name].tobytes() == wide[name].astype(dtype).tobytes()


def test_float64_keeps_every_bit(tmp_path):
    run = RUN / np.float64(3)
    source = hr.simulation.open(save_run(tmp_path, run), dtype="float64")
    batch = everything(source)
    assert_array_equal(batch["x"], joined(reference.pad(turned_inputs(source, batch, run), 2)))
    assert_allclose(source.statistics.mean, run[:25].mean((0, 2, 3)), rtol=1e-13)


@pytest.mark.parametrize(("boundary", "mode"), [("periodic", "wrap"), ("open", "edge")])
def test_other_boundaries_keep_signs(folder, boundary, mode):
    source = hr.simulation.open(folder, boundary=("wall", boundary), input_steps=1, augment=False)
    expected = np.pad(reference.pad(RUN[0], 2)[..., 2:-2], [(0, 0), (0, 0), (2, 2)], mode)
    assert_array_equal(source[0]["x"], expected)
    assert_array_equal(source.padding(RUN[0]), expected)


def test_variables_in_any_order(folder):
    options = {"normalize": "zero_surface_level", "surface_level": 2, "input_steps": 1}
    source = hr.simulation.open(folder, variables=["hv", 0, "hu"], symmetries=5, **options)
    expected = reference.pad(reference.turn(RUN[0], 5), 2)
    expected[0] -= 2
    assert source.variables == ("hv", "h", "hu")
    assert_array_equal(source[0]["x"], expected[[2, 0, 1]])


def test_statistics(folder):
    training = RUN[:25].astype(float)
    mean, variance = hr.simulation.open(folder, split="val", input_steps=3).input_statistics()
    assert_allclose(mean, np.tile(training.mean((0, 2, 3)), 3), rtol=1e-6)
    assert_allclose(variance, np.tile(training.var((0, 2, 3)), 3), rtol=1e-6)
    stats = hr.statistics(hr.simulation.open(folder, normalize="frame"))
    assert stats.names == ("h", "hu", "hv")
    assert_allclose(stats.std, training.std((0, 2, 3)))
    assert_allclose(stats.diff_std, np.diff(training, axis=0).std((0, 2, 3)), rtol=1e-6)


@pytest.mark.parametrize("prepared", [False, True])
def test_statistics_of_views_count_each_raw_frame_once(folder, tmp_path, prepared):
    source = hr.simulation.open(folder, normalize="channelwise_train_ds")
    if prepared:
        source = hr.prepare(source, tmp_path / "prepared")
    chosen = [0, 1, 1, 12]
    used = sorted({int(source[i]["frame"]) - back for i in chosen for back in range(3)})
    raw = RUN.astype(float)
    changes = np.array([raw[frame] - raw[frame - 1] for frame in used if frame - 1 in used])
    for view in (source.subset(chosen), hr.concat([source.subset([i]) for i in chosen])):
        stats = hr.statistics(view)
        assert stats.names == ("h", "hu", "hv")
        assert_array_equal(stats.count, len(used) * RUN[0, 0].size)
        assert_allclose(stats.mean, raw[used].mean((0, 2, 3)))
        assert_allclose(stats.diff_std, changes.std((0, 2, 3)), rtol=1e-6)


def test_statistics_of_a_field_are_matched_by_name(folder):
    stats = hr.statistics(hr.simulation.open(folder, variables=["hv", "h"], stride=2), "x")
    assert stats.names == ("hv", "h", "hv (t-2)", "h (t-2)")
    options = {"normalize": "channelwise_train_ds", "variables": ["h", "hv"], "input_steps": 1}
    source = hr.simulation.open(folder, stats=stats, **options)
    assert source.normalizer.shift == (stats.mean[1], stats.mean[0])
    with pytest.raises(ValueError, match="stats is for normalised h"):
        hr.simulation.open(folder, stats=hr.statistics(source, "x"), **options)


def test_statistics_are_saved_until_the_run_changes(folder, monkeypatch):
    first = hr.simulation.open(folder, normalize="custom").normalizer
    with monkeypatch.context() as patch:
        patch.delattr(File, "read_many")
        assert hr.simulation.open(folder, split="val", normalize="custom").normalizer == first
    assert hr.simulation.open(folder, normalize="custom", split_ratio=0.9).normalizer != first
    save_run(folder, RUN + 1)
    shifted = hr.simulation.open(folder, normalize="custom").normalizer
    assert_allclose(shifted.shift, np.add(first.shift, 1), rtol=1e-6)


def test_given_statistics_are_matched_by_name(folder, tmp_path):
    stats = hr.Statistics([1, 2, 3], [4, 5, 6], names=("hv", "hu", "h"))
    stats.save(tmp_path / "stats")
    for source in (stats, tmp_path / "stats"):
        options = {"variables": ["h", "hv"], "normalize": "channelwise_train_ds", "stats": source}
        assert hr.simulation.open(folder, **options).normalizer.shift == (3, 1)
    with pytest.raises(ValueError, match="stats is for 2 unnamed"):
        hr.simulation.open(folder, stats=hr.Statistics([1, 2], [3, 4]))
    with pytest.raises(ValueError, match="minimum and maximum"):
        hr.simulation.open(folder, stats=stats, normalize="custom")


def test_padding_and_normalizer_survive_json(folder):
    source = hr.simulation.open(folder, normalize="custom")
    for part in (source.padding, source.normalizer):
        assert type(part)(**json.loads(json.dumps(dataclasses.asdict(part)))) == part
    assert source.padding == Padding()


def test_whole_numbers_are_normalised_as_floats():
    assert Normalizer("custom", 1, (2,), [0.5], [0.25])(np.array([[1, 2]])).tolist() == [[2, 6]]


def test_padding_and_normalizer_refuse_other_shapes():
    normalizer = Normalizer("frame", 3, (10, 10))
    for call, message in [
        (lambda: Padding()(RUN[0, :2]), "3 channel"),
        (lambda: Padding(11)(RUN), "too many"),
        (lambda: normalizer(RUN[..., :9]), "Expected a grid"),
        (lambda: normalizer.inverse(RUN), "also give the frames"),
        (lambda: Normalizer.fit("custom", 3, (10, 10)), "needs training statistics"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["custom", "frame"])
def test_rollout_parts_take_tensors(folder, kind):
    import torch

    source = hr.simulation.open(folder, normalize=kind, augment=False)
    tensor = torch.tensor(np.concatenate(RUN[[1, 0]]), requires_grad=True)
    x = source.normalizer(source.padding(tensor))
    assert_allclose(x.detach().numpy(), source[0]["x"], rtol=0, atol=1e-6)
    source.normalizer.inverse(x, tensor)[:, 2:-2, 2:-2].sum().backward()
    assert_allclose(tensor.grad.numpy(), 1, rtol=1e-6)


def test_fingerprint_follows_options_and_data_but_not_place(folder, tmp_path):
    plain = hr.simulation.open(folder).fingerprint()
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert hr.simulation.open(moved).fingerprint() == plain
    changes = {"ghost": 1, "stride": 2, "normalize": "frame", "augment": False, "vectors": []}
    changes |= {"split_ratio": 0.7, "layout": "HWC", "dtype": "float16", "boundary": "open"}
    for name, value in changes.items():
        assert hr.simulation.open(folder, **{name: value}).fingerprint() != plain
    assert hr.simulation.open(save_run(moved, RUN, [0, 7, 9, 30, 90])).fingerprint() != plain


def test_memory_does_not_follow_a_run_too_large_to_map(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "LARGEST_MAPPED_BYTES", 1 << 20)

    def peak(count):
        folder = save_run(tmp_path / str(count), np.ones((count, 3, 32, 32), np.float32))
        tracemalloc.start()
        with hr.Loader(hr.simulation.open(folder), 32, shuffle=True, threads=0) as loader:
            assert sum(len(batch["x"]) for batch in loader) == count * 64 // 100 - 2
            maps = Path("/proc/self/maps")
            assert not maps.exists() or str(folder) not in maps.read_text()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    hr.simulation.open(save_run(tmp_path / "warm", RUN))[0]
    assert peak(2000) < peak(200) + 1800 * 100
