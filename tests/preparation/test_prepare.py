import dataclasses
import json
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.core.random import uniforms
from headrace.formats.codecs import libdeflate
from headrace.formats.shards import index as shard_index
from headrace.preparation import manifest
from tests.preparation.support import (
    Rows,
    assert_same_source,
    contents,
    flip_byte,
    shards,
    stamps,
)
from tests.sources import Noisy, assert_same_batches, numbers, run


@dataclasses.dataclass(frozen=True)
class Scale(hr.Transform):
    factor: float

    def outputs(self, spec):
        return {"x": spec["x"]}

    def apply(self, batch, draws, out, spec):
        out["x"][...] = batch["x"] * self.factor


class Jitter(Scale):
    def draw(self, keys, spec):
        return {"shift": uniforms(keys, 0)}

    def apply(self, batch, draws, out, spec):
        out["x"][...] = batch["x"] + draws["shift"][:, None]


def add_noise(sample, rng):
    return {**sample, "x": sample["x"] + rng.random(3, np.float32)}


def every_kind_of_field(length=23):
    rng = np.random.default_rng(0)
    return hr.from_arrays(
        {
            "large": rng.random((length, 300, 130), np.float32),
            "half": rng.random((length, 5)).astype("bfloat16"),
            "ragged": [rng.integers(0, 9, (2, n % 5), np.int16) for n in range(length)],
            "name": np.array([f"nö {n}" for n in range(length)]),
            "when": np.arange(length).astype("M8[s]"),
            "flag": np.arange(length) % 2 == 0,
            "record": np.arange(2 * length, dtype="i4").view([("a", "i4"), ("b", "i4")]),
            "nothing": np.empty((length, 0)),
        }
    )


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("shard_bytes", [1, 1_000_000, 1 << 28])
def test_every_kind_of_field_comes_back(tmp_path, compress, shard_bytes):
    source = every_kind_of_field()
    hr.prepare(source, tmp_path, compress=compress, shard_bytes=shard_bytes)
    prepared = hr.open_prepared(tmp_path)
    assert_same_source(prepared, source, 7)
    hr.testing.check_source(prepared, samples=5)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(("length", "width"), [(3001, 1), (2500, 1100), (70, 40_000)])
def test_rows_of_any_size_cross_blocks_and_shards(tmp_path, compress, length, width):
    x = np.random.default_rng(0).integers(0, 4, (length, width), np.uint8)
    source = hr.from_arrays({"x": x, "label": np.arange(length)})
    prepared = hr.prepare(source, tmp_path, compress=compress, shard_bytes=x.nbytes // 2)
    assert len(shards(tmp_path)) > 1
    assert_same_source(prepared, source, 500)
    assert_same_source(hr.open_prepared(tmp_path, mmap=False), source, 500)


def test_time_first_and_repeated_fields_keep_their_form(tmp_path):
    spec = {
        "steps": hr.Field((3, 50_000), "float32", batch_axis=1),
        "same": hr.Field((4, 2), "float32", ("time", "channel"), repeated_axis=0),
    }

    class Steps(Rows):
        def read(self, request, out):
            for rows in out.values():
                rows[...] = request.indices[:, None, None] + np.arange(rows.shape[1])[:, None]

    source = Steps(9)
    source.spec = spec
    assert_same_source(hr.prepare(source, tmp_path), source)


@pytest.mark.parametrize("compress", [False, True])
def test_numpy_and_zip_tools_read_the_shards(tmp_path, compress):
    source = Rows(40)
    hr.prepare(source, tmp_path, compress=compress, shard_bytes=1_200_000)
    rows = []
    for path in shards(tmp_path):
        assert zipfile.ZipFile(path).testzip() is None
        with np.load(path) as shard:
            rows += [shard[name] for name in shard.files if name.startswith("x/")]
    np.testing.assert_array_equal(np.concatenate(rows), [sample["x"] for sample in source])
    stored = sum(path.stat().st_size for path in shards(tmp_path))
    assert (stored < 0.7 * 40 * 40_000) == compress


def test_views_and_random_steps_run_on_top(tmp_path):
    def build():
        scaled = numbers(20).transform(Scale(2)).subset(slice(2, None))
        other = numbers(7).map(add_noise).subset([5, 1, 1])
        mixed = hr.mix([scaled.transform(Jitter(0)), other], [3, 1], length=30)
        return hr.concat(mixed, numbers(4)).transform(Scale(3)).subset(range(1, 33))

    source = build()
    assert_same_source(hr.prepare(source, tmp_path), source)
    reopened = hr.open_prepared(tmp_path, code=[Jitter(0), add_noise, Scale(3)])
    assert_same_source(reopened.map(add_noise), source.map(add_noise))
    np.testing.assert_array_equal(
        reopened.subset([0]).draws(0)["Jitter.shift"], source.subset([0]).draws(0)["Jitter.shift"]
    )
    for code in ([], [Jitter(0), add_noise, Scale(4)]):
        with pytest.raises(ValueError, match=r"Jitter.*add_noise.*code=\[\.\.\.\]"):
            hr.open_prepared(tmp_path, code=code)


def test_a_deterministic_transform_is_stored_and_needs_no_code(tmp_path):
    source = numbers(9).transform(Scale(2)).subset([8, 0, 3])
    hr.prepare(source, tmp_path)
    assert_same_source(hr.open_prepared(tmp_path), source)
    with np.load(shards(tmp_path)[0]) as shard:
        assert shard["x/00000"][:, 0].tolist() == [48, 0, 18]


def test_a_loader_resumes_on_prepared_data_that_was_moved(tmp_path):
    source = numbers(20)
    hr.prepare(source, tmp_path / "here")
    shutil.move(tmp_path / "here", tmp_path / "there")
    first = hr.Loader(source, 4, weights="balanced")
    batches = iter(first)
    next(batches)
    prepared = pickle.loads(pickle.dumps(hr.open_prepared(tmp_path / "there")))
    resumed = hr.Loader(prepared, 4, weights="balanced")
    resumed.load_state_dict(first.state_dict())
    assert_same_batches(run(resumed), list(batches))


def test_threads_and_parts_give_the_same_files(tmp_path):
    source, options = hr.concat(Rows(50), Rows(9, seed=1)), {"shard_bytes": 500_000}
    hr.prepare(source, tmp_path / "one", threads=0, **options)
    hr.prepare(source, tmp_path / "three", threads=3, **options)
    assert hr.prepare(source, tmp_path / "parts", part="2/3", **options) is None
    assert hr.prepare(source, tmp_path / "parts", part=(0, 3), **options) is None
    with pytest.raises(hr.DataError, match="has not finished"):
        hr.open_prepared(tmp_path / "parts")
    assert_same_source(hr.prepare(source, tmp_path / "parts", part="1/3", **options), source)
    assert (
        contents(tmp_path / "one") == contents(tmp_path / "three") == contents(tmp_path / "parts")
    )


def test_a_rerun_reads_only_what_is_missing(tmp_path):
    hr.prepare(Rows(30), tmp_path, shard_bytes=250_000)
    before, source = stamps(tmp_path), Rows(30)
    hr.prepare(source, tmp_path, shard_bytes=250_000)
    assert (source.rows_read, stamps(tmp_path)) == (5 * 3, before)
    shards(tmp_path)[2].unlink()
    with pytest.raises(hr.DataError, match=r"000002\.npz: This shard is missing"):
        hr.open_prepared(tmp_path)[13]
    hr.prepare(source, tmp_path, shard_bytes=250_000)
    assert source.rows_read == 2 * 5 * 3 + 6  # The evidence twice, and one shard.


@pytest.mark.slow
@pytest.mark.parametrize(("compress", "mmap"), [(False, True), (False, False), (True, True)])
@pytest.mark.parametrize("width", [40_000, 140_000])
@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "swap"])
def test_a_damaged_shard_is_named_and_rebuilt(tmp_path, compress, mmap, width, damage):
    source, options = Rows(60, width), {"shard_bytes": 30 * (width + 8), "compress": compress}
    hr.prepare(source, tmp_path, **options)
    prepared = hr.open_prepared(tmp_path, mmap=mmap)
    run(hr.Loader(prepared, 60, threads=0))
    sound, (first, path) = contents(tmp_path), shards(tmp_path)
    if damage == "flip":
        flip_byte(path, path.stat().st_size // 3 + 999)
    else:
        data = path.read_bytes()
        path.write_bytes({"cut": data[:-9], "empty": b"", "swap": first.read_bytes()}[damage])
    with pytest.raises(hr.DataError, match=r"shard is damaged.*prepare again.*sample") as caught:
        run(hr.Loader(prepared, 7, threads=0))
    assert caught.value.path == str(path)
    untouched = stamps(tmp_path)[first]
    hr.prepare(source, tmp_path, **options)
    assert (contents(tmp_path), stamps(tmp_path)[first]) == (sound, untouched)
    assert len(run(hr.Loader(prepared, 60, threads=0))) == 1


def test_a_shard_that_is_cut_short_under_a_running_loader_is_named(tmp_path):
    loader = hr.Loader(hr.prepare(Rows(), tmp_path), 8, threads=0)
    run(loader)
    os.truncate(shards(tmp_path)[0], 1000)
    with pytest.raises(hr.DataError, match=r"000000\.npz.*cut short"):
        run(loader)


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_damaged_block_is_noticed_among_sound_ones(tmp_path, monkeypatch, is_linked):
    assert libdeflate.IS_LINKED
    monkeypatch.setattr(libdeflate, "IS_LINKED", is_linked)
    source = Rows(900, 3000)
    assert_same_source(hr.prepare(source, tmp_path, shard_bytes=1_400_000), source, 300)
    flip_byte(shards(tmp_path)[1], 400_000)
    with pytest.raises(hr.DataError, match="checksum of block 1 of 'x'"):
        run(hr.Loader(hr.open_prepared(tmp_path), 400, threads=0))


def test_rows_are_only_located_inside_their_block():
    index, found = np.zeros((2, shard_index.COLUMNS), np.int64), np.zeros((2, 4), np.int64)
    index[:, :3] = (0, 40, 10), (60, 40, 10)
    mapping = np.frombuffer(bytes(100), np.uint8)
    arguments = np.array([11, 5, 12, 7]), (6, 6, 3, 10), index, np.array([False, True]), mapping
    assert (shard_index.locate_rows(*arguments, found), found[1, 0]) == (1, 1)
    assert found[0].tolist() == [mapping.ctypes.data + 90, 0, 0, mapping.ctypes.data + 20]
    beyond = shard_index.locate_rows(np.array([12]), (6, 9, 3, 10), *arguments[2:], found)
    assert beyond == shard_index.TOO_SHORT
    index[1, shard_index.STORED_BYTES] -= 1
    assert shard_index.locate_rows(*arguments, found) == shard_index.TOO_SHORT


@pytest.fixture(scope="module", params=[False, True])
def small(request, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("small"), every_kind_of_field(4)
    source = hr.from_dataset([{n: s[n] for n in ("half", "flag")} for s in source]).subset([1, 2])
    source = hr.concat(source, source).subset([0, 3, 2])
    hr.prepare(source, folder, compress=request.param)
    return folder, source, request.param


@pytest.mark.slow
@given(st.data())
def test_no_damaged_byte_gives_a_wrong_value_or_outlives_prepare(small, data):
    folder, source, compress = small
    sound = contents(folder)
    name = data.draw(st.sampled_from(sorted(name for name in sound if sound[name])))
    flip_byte(folder / name, data.draw(st.integers(0, len(sound[name]) - 1)))
    try:
        found = run(hr.Loader(hr.open_prepared(folder), 3, threads=0))
    except hr.DataError as error:
        found = error
    if isinstance(found, hr.DataError):
        assert found.path == str(folder / name)
    else:
        assert_same_batches(found, run(hr.Loader(source, 3, threads=0)))
    hr.prepare(source, folder, compress=compress)
    assert contents(folder) == sound


def rewrite_manifest(folder, change):
    content = json.loads((folder / "prepared.json").read_text())
    header = {key: content.pop(key) for key in ("format", "version", "checksum")}
    change(header, content)
    header["checksum"] = manifest._checksum(manifest._json(content))
    (folder / "prepared.json").write_text(json.dumps(header | content))


@pytest.mark.parametrize("kind", ["os.getcwd", "this.s", "weather.open", "core.importlib", 3])
def test_a_manifest_can_only_name_what_is_in_the_fixed_list(tmp_path, kind):
    hr.prepare(numbers(3), tmp_path)
    rewrite_manifest(tmp_path, lambda _, content: content.update(source={"$make": kind}))
    with pytest.raises(hr.DataError, match=r"prepared\.json.*cannot make its source"):
        hr.open_prepared(tmp_path)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    hr.prepare(numbers(3), tmp_path)
    rewrite_manifest(tmp_path, lambda header, _: header.update(version=2))
    with pytest.raises(hr.DataError, match=r"version 2.*Upgrade"):
        hr.open_prepared(tmp_path)


def test_a_source_that_draws_is_refused(tmp_path):
    with pytest.raises(ValueError, match="'draw' of sample 0 differs"):
        hr.prepare(Noisy(5), tmp_path)


def test_a_damaged_sample_is_named(tmp_path):
    source = Noisy(50, damaged=[31])
    del source.spec["draw"]
    with pytest.raises(hr.DataError, match=r"part31\.bin.*sample 31"):
        hr.prepare(source, tmp_path)
    assert not [*shards(tmp_path), *tmp_path.rglob("*.partial")]


def test_an_empty_source_can_be_part_of_one(tmp_path):
    source = hr.concat(numbers(3).subset([]), numbers(2))
    assert_same_source(hr.prepare(source, tmp_path), source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"executor": "slurm"}, "executor must be one of"),
        ({"part": "3/3"}, "counted from 0, must be at most 2"),
        ({"part": "one"}, "part takes 'i/n'"),
        ({"part": (0, 0)}, "number of parts"),
        ({"shard_bytes": 0}, "shard_bytes"),
        ({"threads": -1}, "threads"),
        ({"source": [1]}, "takes a Source"),
        ({"directory": "s3://bucket/folder"}, "local or mounted folder"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        hr.prepare(**{"source": numbers(3), "directory": tmp_path, **options})


def test_prepared_data_is_not_prepared_again(tmp_path):
    with pytest.raises(ValueError, match="prepared already"):
        hr.prepare(hr.prepare(numbers(3), tmp_path / "a").subset([0]), tmp_path / "b")
