"""The files behind HDF5's virtual and external arrays.

Where one is missing or too short, the library gives the fill value without a word.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import h5py

from headrace.base.errors import DataError
from headrace.io.files import File

Opener = Callable[[File], AbstractContextManager[Any]]

_DEEPEST_REFERENCE = 8


def files_behind(dataset: Any, file: File, opener: Opener, depth: int = 0) -> list[File]:
    """The other files that hold a dataset's values, each checked to have its share."""
    if dataset.external:
        return _external_files(dataset, file)
    if not dataset.is_virtual:
        return []
    if depth > _DEEPEST_REFERENCE:
        raise DataError(f"The virtual array {dataset.name!r} refers to itself.", file.path)
    found = []
    for source in dataset.virtual_sources():
        part = file if source.file_name == "." else _virtual_part(source.file_name, file)
        with opener(part) as root:
            stored = root.get(source.dset_name)
            if not isinstance(stored, h5py.Dataset) or not _covers(stored, source):
                raise DataError(
                    f"Its array {source.dset_name!r} is absent or too small for the virtual array "
                    f"{dataset.name!r} in {file.path}. Restore it, or build that array again.",
                    part.path,
                )
            if (
                stored.external
                and external_folder(stored, part) != os.getcwd()
                and not all(os.path.isabs(name) for name, _, _ in stored.external)
            ):
                raise DataError(
                    "Under a virtual array, HDF5 looks for this file's raw files in the working "
                    "folder. Name each by its absolute path.",
                    part.path,
                )
            found += [part, *files_behind(stored, part, opener, depth + 1)]
    return list({other.path: other for other in found if other.path != file.path}.values())


def external_folder(dataset: Any, file: File) -> str:
    """Where relative names of raw files start: beside the file, or else the working folder."""
    folder = os.path.dirname(file.path)
    names = [os.path.join(folder, name) for name, _, _ in dataset.external]
    return folder if any(map(os.path.exists, names)) else os.getcwd()


def _external_files(dataset: Any, file: File) -> list[File]:
    found, left, folder = [], dataset.nbytes, external_folder(dataset, file)
    for name, offset, size in dataset.external:
        if left > 0:
            found.append(File(os.path.join(folder, name)))
            found[-1].require(offset, min(size, left), f"array {dataset.name!r}")
        left -= size
    return found


def _virtual_part(name: str, file: File) -> File:
    """The file that HDF5 takes for a name, of the places in which it looks."""
    folder = os.path.dirname(file.path)
    beside = os.path.join(folder, name)
    other = os.path.join(folder, os.path.basename(name)) if os.path.isabs(name) else name
    return File(other if os.path.exists(other) and not os.path.exists(beside) else beside)


def _covers(stored: Any, source: Any) -> bool:
    wanted = source.src_space
    if wanted.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(stored.size >= source.vspace.get_select_npoints())
    if wanted.is_regular_hyperslab():
        _, _, count, block = wanted.get_regular_hyperslab()
        if h5py.h5s.UNLIMITED in (*count, *block):
            return True  # It takes whatever there is.
    _, last = wanted.get_select_bounds()
    return len(last) == stored.ndim and all(map(int.__lt__, last, stored.shape))
