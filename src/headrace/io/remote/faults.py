"""What can go wrong between here and a store, and which of it may pass.

Libraries' messages quote URLs and keys, so none is ever repeated: a fault is told by its status,
its code and its class.
"""

from __future__ import annotations

import dataclasses
import os
from http import HTTPStatus

from headrace.base.text import printable

_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {HTTPStatus.NOT_IMPLEMENTED}
_PASSING_CODES = {"RequestTimeout", "SlowDown"}
_MISSING_STATUSES = {HTTPStatus.NOT_FOUND, HTTPStatus.GONE}
_LASTING_CLASSES = {
    *("TypeError", "ValueError", "LookupError", "AttributeError", "FileNotFoundError"),
    *("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError"),
    *("ClientSSLError", "SSLCertVerificationError", "TooManyRedirects"),
}


class RemoteError(Exception):
    """A store could not be reached, or refused. The data may be sound, so no sample is skipped.

    It is no `OSError`, which readers of files take for damage.

    Examples:
        A handler for damaged data lets it through.

        >>> issubclass(hr.RemoteError, (hr.DataError, OSError))
        False
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class RefusedError(RemoteError):
    """The store does not allow it."""


class ReplyError(Exception):
    """A reply that is not what was asked for. Its message is headrace's own, and may be shown."""

    def __init__(self, text: str = "", status: int = 0, wait: float = 0.0) -> None:
        super().__init__(text)
        self.status = status
        self.wait = wait


@dataclasses.dataclass(frozen=True)
class Fault:
    """A failed request, in words that hold no secret.

    Attributes:
        status: HTTP's, or 0 if there was none.
        wait: The seconds for which the server asked to be left alone.
    """

    text: str
    status: int = 0
    may_pass: bool = False
    wait: float = 0.0

    @property
    def is_missing(self) -> bool:
        """Whether the store says that there is no such file."""
        return self.status in _MISSING_STATUSES

    def error(self, path: str, attempts: int) -> RemoteError:
        """The error for giving up."""
        if self.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return RefusedError(
                f"{path}: Access was refused ({self.text}). Check the credentials, and whether "
                "a signature has expired."
            )
        if self.may_pass:
            return RemoteError(
                f"{path}: It could not be fetched in {attempts} attempts ({self.text}). Check "
                "the connection, or raise retries in hr.configure_remote."
            )
        return RemoteError(
            f"{path}: It cannot be fetched ({self.text}). Check the address, the credentials "
            "and the storage options."
        )


def fault_of(error: Exception) -> Fault:
    """Sort an error from aiohttp, s3fs or gcsfs. One that is unknown is worth another try."""
    status, code = _status(error)
    if status:
        may_pass = status in _PASSING_STATUSES or code in _PASSING_CODES
        wait = error.wait if isinstance(error, ReplyError) else 0.0
        return Fault(f"HTTP {status} {code}".strip(), status, may_pass, wait)
    if isinstance(error, ReplyError):
        return Fault(str(error), may_pass=True)
    text, number = type(error).__name__, getattr(error, "errno", None)
    may_pass = _LASTING_CLASSES.isdisjoint(kind.__name__ for kind in type(error).__mro__)
    if may_pass and isinstance(number, int) and number > 0:
        text += f": {os.strerror(number)}"
    if isinstance(error, TypeError) and "unexpected keyword" in str(error):
        text = f"unknown option {str(error).partition('argument ')[2]}"
    return Fault(text, may_pass=may_pass)


def _status(error: Exception) -> tuple[int, str]:
    if isinstance(error, ReplyError):
        return error.status, ""
    # s3fs turns botocore's errors into the operating system's.
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        code = str(response.get("Error", {}).get("Code"))
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status if status >= HTTPStatus.MULTIPLE_CHOICES else 0, code * code.isalpha()
    # With a number, it is about a local file, such as a certificate.
    if isinstance(error, FileNotFoundError) and error.errno is None:
        return int(HTTPStatus.NOT_FOUND), ""
    if type(error) is OSError and str(error).startswith("Forbidden"):  # From gcsfs.
        return int(HTTPStatus.FORBIDDEN), ""
    return (getattr(error, "code", 0) or 0 if type(error).__name__ == "HttpError" else 0), ""
