"""The errors that local and remote files share."""

from __future__ import annotations

from headrace.base.errors import DataError, is_passing
from headrace.base.types import PathLike


class MissingFileError(DataError):
    """There is no file at the path."""


class reading:  # noqa: N801  (used like a function, as `contextlib.suppress` is)
    """Turn the operating system's errors about `path` into `DataError`.

    A generator would, on Python 3.13, leave its callers' frames in a cycle with the error.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise unreadable(error, self._path) from error


def missing_file(path: PathLike) -> MissingFileError:
    """The error for a path at which there is nothing."""
    return MissingFileError("There is no such file or folder. Check the path.", path)


def too_large(path: PathLike, size: int, most: int) -> DataError:
    """The error for a file over its limit."""
    return DataError(f"The file has {size:,} bytes; the limit is {most:,}.", path)


def unreadable(error: OSError, path: PathLike) -> DataError:
    """The error for a read that the operating system refused."""
    if isinstance(error, FileNotFoundError):
        return missing_file(path)
    advice = " The file may be sound: check the system, and try again." if is_passing(error) else ""
    return DataError(f"It cannot be read: {error.strerror or error}.{advice}", path)


def changed(path: PathLike, how: str = "has been changed") -> DataError:
    """The error for a file that is no longer the one that was first seen."""
    return DataError(
        f"The file {how} since it was opened. Restore it, or open the data again.", path
    )
