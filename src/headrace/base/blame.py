"""Telling a fault in a user's transform from one in the data."""

from __future__ import annotations

from headrace.base.errors import DataError


class Blaming:
    """A context manager that lays any error inside it at the named transform.

    A `DataError` becomes a `ValueError`, so that no file is named for it or skipped as damaged.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, DataError):
            raise ValueError(f"The transform {self._name} failed: {error}") from error
        if isinstance(error, Exception):
            error.add_note(f"It was raised in the transform {self._name}.")
