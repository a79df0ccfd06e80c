import bz2
import lzma
import tracemalloc

import numpy as np
import pytest
import zstandard

from headrace.formats.arrays.zarr_codecs import CodecChain
from headrace.formats.codecs.chunks import CodecError

VALUES = np.arange(100_000, dtype=np.uint32)
FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 0}]


def in_two_parts(compress):
    return lambda data: compress(data[: VALUES.nbytes // 2]) + compress(data[VALUES.nbytes // 2 :])


STREAMS = {
    "zstd": ({"id": "zstd"}, zstandard.compress),
    "zstd of no size": (
        {"id": "zstd"},
        zstandard.ZstdCompressor(write_content_size=False).compress,
    ),
    "zstd in two frames": ({"id": "zstd"}, in_two_parts(zstandard.compress)),
    "bz2": ({"id": "bz2"}, in_two_parts(bz2.compress)),
    "xz": ({"id": "lzma"}, lambda data: lzma.compress(data, preset=0)),
    "raw lzma": (
        {"id": "lzma", "format": lzma.FORMAT_RAW, "filters": FILTERS},
        lambda data: lzma.compress(data, lzma.FORMAT_RAW, filters=FILTERS),
    ),
}


def decoded(step, data):
    return CodecChain((step,)).decode(np.frombuffer(data, np.uint8), VALUES.shape, VALUES.dtype)


@pytest.mark.parametrize(("step", "compress"), STREAMS.values(), ids=STREAMS)
def test_a_stream_is_decoded_and_a_short_one_refused(step, compress):
    data = compress(VALUES.tobytes())
    np.testing.assert_array_equal(decoded(step, data), VALUES)
    for short in (data[:-40], compress(VALUES[1:].tobytes())):
        with pytest.raises(CodecError):
            decoded(step, short)


@pytest.mark.parametrize(("step", "compress"), STREAMS.values(), ids=STREAMS)
def test_a_stream_that_outgrows_its_chunk_is_stopped(step, compress):
    excess = compress(bytes(20 << 20))
    for data in (excess, compress(VALUES.tobytes()) + excess):
        tracemalloc.start()
        with pytest.raises(CodecError):
            decoded(step, data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 << 20
