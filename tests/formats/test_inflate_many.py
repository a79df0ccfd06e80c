import zlib

import h5py
import numpy as np
import pytest

from headrace.base.errors import DataError
from headrace.core.request import shared_context
from headrace.formats.arrays.hdf5 import open_hdf5
from headrace.formats.codecs import chunks as codecs
from headrace.formats.codecs import libdeflate
from headrace.io.files import File


def test_only_sound_streams_that_fit_are_inflated():
    sound, long = zlib.compress(b"abc" * 9), zlib.compress(bytes(31))
    streams = [sound, long, sound[:-1] + b"?", b"", zlib.compress(b""), sound]
    found = codecs.inflate_many([np.frombuffer(stream, np.uint8) for stream in streams], 30)
    expected = [b"abc" * 9, None, None, None, b"", b"abc" * 9]
    assert [None if data is None else data.tobytes() for data in found] == expected


@pytest.mark.parametrize("is_linked", [True, False])
def test_chunks_of_every_state_are_loaded_together(tmp_path, monkeypatch, is_linked):
    monkeypatch.setattr(libdeflate, "IS_LINKED", is_linked)
    values = np.arange(20, dtype="<i4").reshape(4, 5)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        storage = {"chunks": (1, 5), "compression": "gzip", "shuffle": True}
        stored = file.create_dataset("a", values.shape, values.dtype, **storage)
        stored[0] = values[0]
        stored.id.write_direct_chunk((1, 0), values[1].tobytes(), filter_mask=0b11)
        stored.id.write_direct_chunk((3, 0), b"not deflated")
    array = open_hdf5(File(tmp_path / "a.h5")).arrays["a"]
    *chunks, absent = array.load_many([(0, 0), (1, 0), (2, 0)], shared_context())
    assert (np.concatenate(chunks).tolist(), absent) == (values[:2].tolist(), None)
    with pytest.raises(DataError, match=r"at \[3, 0\] is damaged"):
        array.load_many([(0, 0), (3, 0)], shared_context())
