import gzip
import pickle
import shutil
import struct
import zlib

import deflate
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isal import igzip

from headrace import DataError
from headrace.formats.codecs.gzipped import GzipError, GzipStream
from headrace.formats.records.tfrecord import RecordFile, first_payload, framed
from headrace.io.files import File


def varied_bytes(size, seed=0):
    """Noise, runs, short periods and skewed symbols, which call for every kind of code."""
    rng, parts = np.random.default_rng(seed), []
    while sum(map(len, parts)) < size:
        skewed = np.minimum(rng.geometric(0.3, 3000), 255).astype(np.uint8).tobytes()
        parts += [rng.bytes(300), rng.bytes(rng.integers(1, 12)) * 100, skewed]
        parts.append(parts[rng.integers(len(parts))])
    return b"".join(parts)[:size]


PAYLOADS = [varied_bytes(size, size) for size in (300_000, 0, 5, 400_000, 70_000)]
PLAIN = b"".join(map(framed, PAYLOADS))
OFFSETS = np.cumsum([0, *(len(payload) + 16 for payload in PAYLOADS)])


def with_strategy(strategy):
    def compress(data):
        packer = zlib.compressobj(wbits=31, strategy=strategy)
        return packer.compress(data) + packer.flush()

    return compress


def with_every_header_field(data):
    packed = gzip.compress(data)
    header = packed[:3] + b"\x1e" + packed[4:10] + b"\3\0a\0bname\0comment\0"
    return header + struct.pack("<H", zlib.crc32(header) & 0xFFFF) + packed[10:]


WRITERS = {
    "plain": bytes,
    "zlib": gzip.compress,
    "stored": lambda data: gzip.compress(data, 0),
    "fixed codes": with_strategy(zlib.Z_FIXED),
    "no matches": with_strategy(zlib.Z_HUFFMAN_ONLY),
    "libdeflate": deflate.gzip_compress,
    "isal": lambda data: igzip.compress(data, 0),
    "members": lambda data: b"".join(map(gzip.compress, (data[:7], b"", data[7:99], data[99:]))),
    "header fields": with_every_header_field,
    "padded": lambda data: gzip.compress(data) + bytes(512),
}


@pytest.fixture
def write(tmp_path):
    def write_file(data):
        path = tmp_path / f"file-{len(list(tmp_path.iterdir()))}"
        path.write_bytes(data)
        return str(path)

    return write_file


def payloads(file):
    return [file.read(record)[0].tobytes() for record in reversed(range(len(file)))][::-1]


def test_the_checksum_is_masked_crc32c():
    crc = 0xE3069283  # The check value of CRC-32C, for "123456789".
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    assert framed(b"123456789")[-4:] == masked.to_bytes(4, "little")


@pytest.mark.parametrize("writer", WRITERS)
def test_records_are_read_in_any_order(write, writer):
    path = write(WRITERS[writer](PLAIN))
    for file in (RecordFile(path), pickle.loads(pickle.dumps(RecordFile(path)))):
        assert (file.fault, file.is_gzipped) == ("", writer != "plain")
        assert payloads(file) == PAYLOADS
    assert first_payload(path).tobytes() == PAYLOADS[0]


@pytest.mark.parametrize("writer", ["plain", "zlib"])
def test_an_empty_file_has_no_records(write, writer):
    file = RecordFile(write(WRITERS[writer](b"")))
    assert (len(file), file.fault) == (0, "")


def test_a_plain_file_may_start_like_a_gzipped_one(write):
    data = framed(bytes(0x088B1F))
    assert data.startswith(b"\x1f\x8b\x08")
    assert payloads(RecordFile(write(data))) == [bytes(0x088B1F)]


def test_a_gzipped_record_is_read_without_what_lies_before(write, monkeypatch):
    file, offsets, read_into = RecordFile(write(gzip.compress(PLAIN))), [], File.read_into
    monkeypatch.setattr(File, "read_into", lambda *a: (offsets.append(a[1]), read_into(*a)))
    assert file.read(4)[0].tobytes() == PAYLOADS[4]
    assert len(offsets) <= 2
    assert file.file.size * 0.8 < max(offsets)


@pytest.mark.parametrize("cache", ["emptied", "damaged", "unwritable"])
def test_checkpoints_survive_the_cache_folder(write, tmp_path, monkeypatch, cache):
    folder = tmp_path / "cache"
    if cache == "unwritable":
        folder.write_text("A file in the way.")
    monkeypatch.setenv("HEADRACE_CACHE", str(folder))
    file = RecordFile(write(gzip.compress(PLAIN)))
    if cache == "emptied":
        shutil.rmtree(folder)
    elif cache == "damaged":
        next(folder.rglob("*.checkpoints")).write_bytes(bytes(50_000))
    assert payloads(file) == PAYLOADS


def header(length):
    """A header with a sound checksum, whatever follows it."""
    packed = length.to_bytes(8, "little")
    return packed + framed(packed)[-4:]


@pytest.mark.parametrize("writer", ["plain", "zlib"])
@pytest.mark.parametrize(
    ("tail", "words"),
    [
        (b"abc", "cut short within the record's header"),
        (framed(b"payload")[:-1], "cut short: 22 of 23 bytes"),
        (b"\1" + framed(b"payload")[1:], "length does not match its checksum"),
        (header(2**63), "the limit is"),
        (header(1000), "cut short: 12 of 1,016 bytes"),
    ],
)
def test_a_bad_frame_ends_the_file(write, writer, tail, words):
    file = RecordFile(write(WRITERS[writer](framed(b"sound") + tail)))
    assert payloads(file) == [b"sound"]
    assert file.fault.startswith("In record 1 at byte 21")
    assert words in file.fault


@pytest.mark.parametrize("writer", ["plain", "zlib"])
def test_a_bad_payload_is_named(write, writer):
    data = bytearray(PLAIN)
    data[OFFSETS[3] + 1000] ^= 1
    file = RecordFile(write(WRITERS[writer](data)))
    with pytest.raises(DataError, match=f"file-0: In record 3 at byte {OFFSETS[3]:,}.*checksum"):
        file.read(3)
    assert file.read(4)[0].tobytes() == PAYLOADS[4]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-3], "cut short"),
        (lambda data: data[:5], "header"),
        (lambda data: data[:-8] + bytes(8), "does not match its checksum"),
        (lambda data: data + b"trailing text", "header is missing"),
    ],
)
def test_a_damaged_gzip_stream_is_a_fault(write, damage, words):
    file = RecordFile(write(damage(gzip.compress(PLAIN))))
    assert words in file.fault
    assert payloads(file) == PAYLOADS[: len(file)]


SHORT = varied_bytes(9000)
GZIP_WRITERS = st.sampled_from([name for name in WRITERS if name != "plain"])


@given(GZIP_WRITERS, st.lists(st.integers(0, 700), max_size=30))
def test_a_stream_goes_on_from_any_checkpoint(tmp_path_factory, writer, sizes):
    path = tmp_path_factory.mktemp("stream") / "data.gz"
    path.write_bytes(WRITERS[writer](SHORT))
    stream, parts = GzipStream(File(path)), []
    for size in (*sizes, len(SHORT) + 1):
        stream = (
            GzipStream(File(path), stream.checkpoint()) if stream.position < len(SHORT) else stream
        )
        parts.append(stream.read(size).tobytes())
    assert b"".join(parts) == SHORT


@settings(max_examples=300)
@given(GZIP_WRITERS, st.integers(0, 2**32))
def test_a_damaged_stream_is_refused_or_read_right(tmp_path_factory, writer, seed):
    rng, data = np.random.default_rng(seed), bytearray(WRITERS[writer](SHORT))
    for _ in range(rng.integers(1, 4)):
        data[rng.integers(rng.choice([100, len(data)]))] = rng.integers(256)
    path = tmp_path_factory.getbasetemp() / f"damaged-{writer}-{seed}.gz"
    path.write_bytes(data)
    try:
        found = GzipStream(File(path)).read(1 << 22).tobytes()
    except GzipError:
        found = None
    assert found in (None, SHORT)
