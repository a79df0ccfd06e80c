"""Unpacking zip and tar archives without trusting the names or sizes in them."""

from __future__ import annotations

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from headrace.base.errors import DataError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")

_BLOCK_BYTES = 1 << 20
_MACOS_CLUTTER = "__MACOSX"
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError)


def unpack(archive: Path, folder: Path, advance: Callable[[int], None] = lambda _: None) -> None:
    """Write an archive's files below `folder`, which should be new and private to the caller.

    Links, devices and names that lead out of the folder are refused. Permissions are not kept.

    Args:
        advance: Told how many more bytes of the archive have been read.
    """
    folder.mkdir(parents=True, exist_ok=True)
    members = _zip_members if archive.name.lower().endswith(".zip") else _tar_members
    done = 0
    with archive.open("rb") as file:
        try:
            for name, size, content in members(file, archive):
                target = _target(archive, folder, name)
                if _MACOS_CLUTTER in target.relative_to(folder).parts:
                    continue
                if size > shutil.disk_usage(folder).free:
                    raise DataError(f"There is no room in {folder} to unpack {name!r}.", archive)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as output:
                    shutil.copyfileobj(content, output, _BLOCK_BYTES)
                advance(file.tell() - done)
                done = file.tell()
        except _DAMAGE as error:
            raise DataError(f"It cannot be unpacked ({error}). Fetch it again.", archive) from error


def unpack_inner_archives(folder: Path) -> None:
    """Replace each archive below `folder` with a folder of its contents.

    One that holds a single folder gives that folder; any other gives a folder of its own name.
    """
    inner = [path for path in folder.rglob("*") if path.name.lower().endswith(ARCHIVE_SUFFIXES)]
    for archive in sorted(inner):
        staging = archive.with_name(f".{archive.name}.contents")
        unpack(archive, staging)
        archive.unlink()
        entries = list(staging.iterdir())
        if len(entries) == 1 and entries[0].is_dir():
            merge_into(staging, archive.parent)
        else:
            merge_into(staging, archive.with_name(archive.name.partition(".")[0]))
        shutil.rmtree(staging, ignore_errors=True)


def merge_into(staging: Path, folder: Path, last: str = "") -> None:
    """Move what `staging` holds into `folder` by renames, leaving existing files as they are.

    Args:
        last: The entry to move after all the others, so that its presence proves theirs.
    """
    if not folder.exists():
        staging.rename(folder)
    elif staging.is_dir() and folder.is_dir():
        for entry in sorted(staging.iterdir(), key=lambda entry: entry.name == last):
            merge_into(entry, folder / entry.name)


def _zip_members(file: IO[bytes], archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with zipfile.ZipFile(file) as members:
        for member in members.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _unsafe(archive, member.filename, "is a link")
            if not member.is_dir():
                with members.open(member) as content:
                    yield member.filename, member.file_size, content


def _tar_members(file: IO[bytes], archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with tarfile.open(fileobj=file, mode="r:*") as members:
        for member in members:
            if member.isdir():
                continue
            content = members.extractfile(member) if member.isfile() else None
            if content is None:
                raise _unsafe(archive, member.name, "is a link or a device")
            yield member.name, member.size, content


def _target(archive: Path, folder: Path, name: str) -> Path:
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or not relative.parts:
        raise _unsafe(archive, name, "would be written outside the folder")
    return folder / relative


def _unsafe(archive: Path, name: str, why: str) -> DataError:
    return DataError(f"It was not unpacked, because its member {name!r} {why}.", archive)
