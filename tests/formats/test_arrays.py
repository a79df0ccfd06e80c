import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import DataError
from headrace.core.buffers import Pool
from headrace.core.cache import Cache
from headrace.core.request import Context
from headrace.formats.arrays.base import ContiguousArray
from headrace.formats.arrays.hdf5 import is_hdf5, open_hdf5
from headrace.formats.arrays.npy import open_npy
from headrace.formats.codecs import chunks
from headrace.io.files import File

VALUES = np.random.default_rng(0).integers(0, 9, (5, 11, 13))
BOXES = st.tuples(
    *(st.tuples(st.integers(0, n), st.integers(0, n)).map(sorted) for n in VALUES.shape)
).map(lambda spans: tuple(slice(*span) for span in spans))
CHUNKED = {"chunks": (2, 4, 5)}
LAYOUTS = {
    "contiguous": {},
    "chunked": CHUNKED,
    "gzip": {**CHUNKED, "compression": "gzip"},
    "shuffled": {**CHUNKED, "compression": "gzip", "shuffle": True},
    "checksummed": {**CHUNKED, "compression": "gzip", "shuffle": True, "fletcher32": True},
    "odd_checksummed": {"chunks": (1, 3, 5), "fletcher32": True},
    "lzf": {**CHUNKED, "compression": "lzf", "shuffle": True},
}
DTYPES = ["bool", "i1", ">i2", "<u2", "<f2", ">f4", "<f4", "<f8"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("arrays") / "all.h5"
    with h5py.File(path, "w") as file:
        for layout, options in LAYOUTS.items():
            for dtype in DTYPES:
                file.create_dataset(f"{layout}/{dtype}", data=VALUES.astype(dtype), **options)
    return [open_hdf5(File(path), mapped=mapped).arrays for mapped in (True, False)]


@given(box=BOXES, layout=st.sampled_from(list(LAYOUTS)), mapped=st.sampled_from([0, 1]))
def test_any_box_of_any_layout_equals_numpy(stored, box, layout, mapped):
    for dtype in DTYPES:
        found = stored[mapped][f"{layout}/{dtype}"].read(box)
        assert found.dtype.isnative
        assert np.array_equal(found, VALUES.astype(dtype)[box])


def test_values_are_read_without_h5py(stored, monkeypatch):
    for array in stored[0].values():
        array.read(array.box(0, 0, 0))
    copies = pickle.loads(pickle.dumps(stored[0]))
    monkeypatch.setattr(h5py, "File", None)
    for array in copies.values():
        context = Context(Cache(0), Pool(0))
        assert np.array_equal(array.read(context=context), VALUES.astype(array.dtype))


def test_each_chunk_is_decoded_once(stored):
    context = Context(Cache(1 << 20), Pool(0))
    array = stored[0]["gzip/<f4"]
    for step in range(5):
        array.read(array.box(step), context)
    assert context.cache.misses == 3 * 3 * 3


def test_unusual_hdf5_is_read_right(tmp_path):
    noise = np.random.default_rng(1).integers(0, 256, (4, 300), np.uint8)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["v"] = VALUES
    with h5py.File(tmp_path / "odd.h5", "w") as file:
        file.create_dataset("sparse", (4, 4), "f4", chunks=(2, 2), fillvalue=7)[0, 0] = 1
        file.create_dataset("unwritten", (3,), "f4", fillvalue=5)
        file.create_dataset("incompressible", data=noise, chunks=(1, 300), compression="lzf")
        file.create_dataset("scaled", data=VALUES, scaleoffset=0)
        file["scalar"], file["text"] = 2.5, ["a", "é"]
        file["outside"] = h5py.ExternalLink("other.h5", "v")
        file["dangling"] = h5py.SoftLink("/nothing")
        virtual = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        virtual[...] = h5py.VirtualSource("other.h5", "v", VALUES.shape)
        file.create_virtual_dataset("virtual", virtual)
        file.attrs["names"] = np.array([b"x", b"y"])
    container = open_hdf5(File(tmp_path / "odd.h5"))
    read = {name: array.read() for name, array in container.arrays.items()}
    assert read["sparse"].sum() == 15 * 7 + 1
    assert read["unwritten"].tolist() == [5, 5, 5]
    assert np.array_equal(read["incompressible"], noise)
    assert all(np.array_equal(read[name], VALUES) for name in ("scaled", "outside", "virtual"))
    assert (read["scalar"], read["text"].tolist()) == (2.5, ["a", "é"])
    assert container.attrs[""]["names"].tolist() == ["x", "y"]
    (tmp_path / "other.h5").unlink()
    with pytest.raises(DataError, match="other.h5"):
        open_hdf5(File(tmp_path / "odd.h5"))


def test_a_user_block_shifts_nothing(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1024) as file:
        file["plain"] = VALUES
        file.create_dataset("chunked", data=VALUES, **CHUNKED)
    assert is_hdf5(File(tmp_path / "a.h5"))
    for array in open_hdf5(File(tmp_path / "a.h5")).arrays.values():
        assert np.array_equal(array.read(), VALUES)


@pytest.mark.parametrize("layout", ["gzip", "odd_checksummed"])
def test_a_damaged_chunk_names_the_file_and_place(tmp_path, layout):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        chunk = file.create_dataset("v", data=VALUES, **LAYOUTS[layout]).id.get_chunk_info(0)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"a.h5: The chunk of 'v' at \[0, 0, 0\] is damaged"):
        open_hdf5(File(path)).arrays["v"].read()
    path.write_bytes(content[:-10])
    with pytest.raises(DataError, match="a.h5: The file is cut short"):
        open_hdf5(File(path))


def test_a_long_checksummed_chunk(tmp_path):
    values = np.random.default_rng(2).integers(200, 256, 400_001, np.uint8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=values, chunks=values.shape, fletcher32=True)
    assert np.array_equal(open_hdf5(File(tmp_path / "a.h5")).arrays["v"].read(), values)


@given(st.binary(max_size=80), st.integers(1, 9))
def test_unshuffle_equals_numpy(data, width):
    data = np.frombuffer(data, np.uint8)
    whole = len(data) // width * width
    shuffled = np.concatenate([data[:whole].reshape(-1, width).T.ravel(), data[whole:]])
    assert np.array_equal(chunks.unshuffle(shuffled, width), data)


@given(st.binary(max_size=60), st.integers(1, 300))
def test_garbage_is_refused_or_stays_within_the_limit(data, most):
    for decode in (chunks.lzf_decompress, chunks.inflate):
        try:
            size = len(decode(np.frombuffer(data, np.uint8), most))
        except chunks.CodecError:
            continue
        assert size <= most


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_npy_in_either_order(tmp_path, order, mapped):
    values = np.arange(6 * 300 * 500, dtype=">f4").reshape(6, 300, 500).copy(order)
    np.save(tmp_path / "a.npy", values)
    array = open_npy(File(tmp_path / "a.npy"), mapped=mapped)
    assert isinstance(array, ContiguousArray)
    assert np.array_equal(array.read(), values)
    box = array.box(slice(1, 4), slice(100, 140), -1)
    assert np.array_equal(array.read(box), values[1:4, 100:140, -1:])


def test_bad_npy_files_are_refused(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.array([{}], object))
    with pytest.raises(DataError, match="pickled"):
        open_npy(File(path))
    np.save(path, VALUES)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match="cut short"):
        open_npy(File(path))


@pytest.mark.filterwarnings("ignore")
@given(position=st.integers(0, 127), byte=st.integers(0, 255))
def test_a_changed_npy_header_gives_values_or_an_error(tmp_path_factory, position, byte):
    path = tmp_path_factory.mktemp("npy") / "a.npy"
    np.save(path, VALUES)
    content = bytearray(path.read_bytes())
    content[position] = byte
    path.write_bytes(content)
    try:
        size = open_npy(File(path)).read().nbytes
    except DataError:
        return
    assert size <= len(content)
