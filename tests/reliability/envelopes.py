"""Damage beneath a checksum, which is then mended, so that it reaches the parser behind it.

Each function takes a file's bytes, and a function that changes what they protect.
"""

import gzip
import io
import zipfile
import zlib

from headrace.formats.records.tfrecord import framed

# See docs/formats.md.
_SHARD_MARK = b"headrace-shard-1 "
_INDEX_OFFSET, _INDEX_CRC = slice(-32, -16), slice(-16, -8)
_PNG_SIGNATURE_BYTES = 8


def envelope_of(path):
    """The function for a file, if it has a checksum that can be mended."""
    if path.suffix == ".npz":
        return inside_shard if _SHARD_MARK in path.read_bytes() else inside_zip
    return {".gz": inside_gzip, ".tfrecord": inside_record, ".png": inside_png}.get(path.suffix)


def inside_gzip(data, change):
    return gzip.compress(change(gzip.decompress(data)), 1, mtime=0)


def inside_record(data, change):
    """Changes the first record of a TFRecord file."""
    end = 12 + int.from_bytes(data[:8], "little")
    return framed(change(data[12:end])) + data[end + 4 :]


def inside_zip(data, change):
    """Changes the first member."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        for number, member in enumerate(old.infolist()):
            content = old.read(member)
            new.writestr(member, content if number else change(content))
    return out.getvalue()


def inside_png(data, change):
    """Changes the header chunk."""
    start = _PNG_SIGNATURE_BYTES + 8
    end = start + int.from_bytes(data[start - 8 : start - 4])
    chunk = b"IHDR" + change(data[start:end])
    framing = (len(chunk) - 4).to_bytes(4), chunk, zlib.crc32(chunk).to_bytes(4)
    return data[:_PNG_SIGNATURE_BYTES] + b"".join(framing) + data[end + 4 :]


def inside_shard(data, change):
    """Changes the index, but not its length."""
    start = int(data[_INDEX_OFFSET], 16)
    end = data.index(b"PK\1\2", start)
    mended = bytearray(data)
    mended[start:end] = change(data[start:end])[: end - start].ljust(end - start, b"\0")
    mended[_INDEX_CRC] = b"%08x" % zlib.crc32(mended[start:end])
    return bytes(mended)
