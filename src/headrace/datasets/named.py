"""Finding a named data set below a root, and fetching it first if the user asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from headrace.base.errors import DataError, listing
from headrace.datasets.download import PublishedFile, download
from headrace.io import paths

T = TypeVar("T")


def find_dataset(
    find: Callable[[], T | None],
    root: str,
    archives: Sequence[PublishedFile],
    *,
    fetch: bool,
    expected: str,
) -> T:
    """What `find` finds below `root`. Finding nothing is a `DataError`.

    Args:
        archives: The published files; none for a user's own data.
        fetch: Download them if nothing is found, and look again.
        expected: A sentence on what was looked for.
    """
    if fetch and not archives:
        raise ValueError("download is for the named data sets: this has nothing to download.")
    found = find()
    if found is None and fetch:
        download(archives, root)
        found = find()
    if found is not None:
        return found
    advice = "Check the path, or pass download=True." if archives else "Check the path."
    if not paths.is_folder(root):
        raise DataError(f"There is no such folder. {advice}", root)
    names = listing((entry.name for entry in paths.list_folder(root)), 10)
    raise DataError(f"{expected} The folder holds: {names}. {advice}", root)
