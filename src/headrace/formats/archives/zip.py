"""Zip files whose members are stored or deflated.

A member's place is the offset and length of its header and data, and then its packed size, its
size, its CRC-32 and its method. The header's length is only in the header, so it is read with the
data and not for the listing.
"""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Iterator

import deflate

from headrace.base.errors import DataError, damaged
from headrace.core.cache import Cache
from headrace.formats.archives.base import FileContainer, MemberPlace, PackedFile
from headrace.io.errors import too_large

# The signature, and the lengths of the name and of the extra field.
_HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\x03\x04"
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED = 1
_LINK = 0o12


class ZipContainer(FileContainer):
    """Each member's checksum is checked as it is read."""

    def members(self, notes: list[str]) -> Iterator[PackedFile]:
        file = self.file
        with file.open() as stream:
            try:
                entries = zipfile.ZipFile(stream).infolist()
            except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError) as error:
                fault = f"The zip file is cut short or damaged ({error})"
                raise damaged(fault, file.path) from error
        entries.sort(key=lambda entry: entry.header_offset)
        stops = [*(entry.header_offset for entry in entries), file.size][1:]
        for entry, stop in zip(entries, stops, strict=True):
            name, start, packed = entry.filename, entry.header_offset, entry.compress_size
            if name.endswith("/"):
                continue
            if entry.external_attr >> 28 == _LINK:
                notes.append(f"The link {name} in {file.name} was left out")
                continue
            is_plain = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if entry.flag_bits & _ENCRYPTED or not is_plain:
                raise DataError(
                    f"The member {name!r} is encrypted, or neither stored nor deflated. Unzip the "
                    "file, or zip it again with the default method.",
                    file.path,
                )
            file.require(start, _HEADER.size + packed, f"member {name!r}")
            length = min(stop - start, _LONGEST_HEADER + packed)
            size = min(entry.file_size, 2**63 - 1)
            yield PackedFile(name, (start, length, packed, size, entry.CRC, entry.compress_type))

    def read(self, place: MemberPlace, name: str, most: int, cache: Cache) -> bytes:
        _, _, packed, size, checksum, method = place
        path = f"{self.file.path}/{name}"
        if size > most:
            raise too_large(path, size, most)
        stored = self._stored(place, name, 2 * most + _LONGEST_HEADER)
        try:
            signature, *lengths = _HEADER.unpack_from(stored)
            data = stored[_HEADER.size + sum(lengths) :][:packed]
            is_packed = method == zipfile.ZIP_DEFLATED and size
            content = bytes(deflate.deflate_decompress(data, size) if is_packed else data[:size])
        except (struct.error, deflate.DeflateError) as error:
            raise damaged(f"The member cannot be unpacked ({error})", path) from None
        if (signature, len(content), deflate.crc32(content)) != (_SIGNATURE, size, checksum):
            raise damaged("The member's checksum is wrong", path)
        return content
