"""Which container a file is."""

from __future__ import annotations

from headrace.formats.archives.base import FileContainer
from headrace.formats.archives.parquet import ParquetContainer
from headrace.formats.archives.tar import COMPRESSED_SUFFIXES, TarContainer
from headrace.formats.archives.zip import ZipContainer
from headrace.io.files import File

# A compressed tar is taken too, so that it is refused with advice and not passed over.
CONTAINER_SUFFIXES = (".tar", ".zip", ".parquet", *COMPRESSED_SUFFIXES)


def is_container(path: str) -> bool:
    """Whether a file's name is that of a container."""
    return path.lower().endswith(CONTAINER_SUFFIXES)


def open_container(path: str) -> FileContainer:
    """The container at a path that `is_container` accepts."""
    if path.lower().endswith(".parquet"):
        return ParquetContainer(File(path))
    return (ZipContainer if path.lower().endswith(".zip") else TarContainer)(File(path))
