"""The errors that users see, and the wording that every domain shares."""

from __future__ import annotations

import contextlib
import difflib
import errno
import importlib
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from headrace.base.text import printable

COPY_AGAIN = "Copy or download the file again."

# These tell of the disk, the network or this process, and nothing of a file's bytes.
_PASSING_FAULTS = {
    getattr(errno, name, errno.EIO)
    for name in (
        *("EIO", "EREMOTEIO", "ESTALE", "ENODEV", "ENXIO", "EKEYEXPIRED", "EBUSY", "EAGAIN"),
        *("EINTR", "EMFILE", "ENFILE", "ENOMEM", "ENOBUFS", "ENOLCK", "ENOSPC", "EDQUOT"),
        *("ENOTCONN", "ENETDOWN", "ENETUNREACH", "ENETRESET", "EHOSTDOWN", "EHOSTUNREACH"),
        *("ECOMM", "ENOLINK"),
    )
}


class DataError(Exception):
    """The data is damaged, inconsistent, or not what the options describe.

    Attributes:
        cause: What was found, and what to do about it.
        path: The file at fault, if one is.
        sample: The sample that was being read, if one was.

    Examples:
        >>> try:
        ...     hr.open_array("absent.npy")
        ... except hr.DataError as error:
        ...     print(error.cause)
        There is no such file or folder. Check the path.
    """

    def __init__(self, cause: str, path: object = None, sample: str | None = None) -> None:
        self.cause = cause
        self.path = None if path is None else str(path)
        self.sample = sample
        super().__init__(cause)

    def __str__(self) -> str:
        text = self.cause if self.path is None else f"{self.path}: {self.cause}"
        return printable(text if self.sample is None else f"{text} [{self.sample}]")


class MismatchError(DataError, ValueError):
    """An option does not fit the files. Either may be at fault, so it is caught as both."""


class DataWarning(UserWarning):
    """The data could be read, but part of it was left out or repaired.

    Examples:
        Python's warning filters can make it an error.

        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=hr.DataWarning):
        ...     hr.from_arrays({"x": np.ma.masked_equal([1, -999], -999)})
        Traceback (most recent call last):
        headrace.base.errors.DataWarning: The mask of 'x' is dropped. ...
    """


def is_passing(error: BaseException | None) -> bool:
    """Whether an error is a fault of the system that may pass, or was raised because of one."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, TimeoutError | ConnectionError):
            return True
        if isinstance(error, OSError) and error.errno in _PASSING_FAULTS:
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


@contextlib.contextmanager
def ignoring_damage() -> Iterator[None]:
    """`contextlib.suppress(DataError)`, except for a fault that may pass."""
    try:
        yield
    except DataError as error:
        if is_passing(error):
            raise


def damaged(fault: str, path: object) -> DataError:
    """The error for a file that breaks its format's rules. `fault` is a sentence with no stop."""
    return DataError(f"{fault}. {COPY_AGAIN}", path)


def warn(cause: str, path: object = None) -> None:
    """Give a `DataWarning`, worded as a `DataError` is."""
    warnings.warn(str(DataError(cause, path)), DataWarning, stacklevel=2)


def listing(names: Iterable[object], most: int = 40) -> str:
    """Join names for a message, shortening a long list."""
    words = [str(name) for name in names]
    rest = f", and {len(words) - most} more" if len(words) > most else ""
    return printable(", ".join(words[:most]) + rest) or "none"


def suggestion(word: object, known: Iterable[object]) -> str:
    """Return " Did you mean ...?" if a known name is close to `word`, or else ""."""
    by_lower_case = {str(name).lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def no_such(kind: str, name: object, known: Collection[object], most: int = 40) -> str:
    """The message for a name, of a field for instance, that is not among the `known` ones."""
    hint = suggestion(name, known)
    return f"There is no {kind} {name!r}; there are {listing(known, most)}.{hint}"


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which could not be imported ({error}). Install headrace with "
            f"its '{extra}' extra: in a checkout, pip install '.[{extra}]'."
        ) from error
