"""What the consumer's process and a loading process say to each other. No message holds a batch."""

from __future__ import annotations

import contextlib
import os
import pickle
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle

from headrace.base.errors import DataError
from headrace.base.inherited import Setting
from headrace.loader.processes.memory import Extent
from headrace.loader.report import Figures
from headrace.loader.schedule import Cursor, Schedule


class Setup(NamedTuple):
    """The first message: the `BatchMaker`'s arguments, and this process's share of the machine."""

    settings: Sequence[Setting]
    schedule: Schedule
    names: Sequence[str]
    skip_errors: bool
    threads: int
    waiting_threads: int
    memory: int


class Fill(NamedTuple):
    """Read some rows of a batch. `extents` has one for each field of a fixed shape."""

    ticket: int
    cursor: Cursor
    rows: Sequence[int]
    extents: Sequence[Extent | None]


class Pad(NamedTuple):
    """Write the variable fields of those rows, now that the batch's longest is known.

    Attributes:
        fields: For each field, its block and that length. Without any, the rows are dropped.
    """

    ticket: int
    fields: dict[str, tuple[Extent | None, int]]


class Failure(NamedTuple):
    """An exception in a form that survives the journey, and the row at which it was raised."""

    row: int
    pickled: list[bytes]
    text: str

    @classmethod
    def of(cls, error: BaseException, row: int = 0) -> Failure:
        """Pickling calls the class with `args`, which many exceptions' constructors refuse."""
        pickled = []
        for form in (
            error,
            (type(error), error.args, vars(error)),
            (type(error), (str(error),), {}),
        ):
            with contextlib.suppress(Exception):
                pickled.append(cloudpickle.dumps(form))
        text = "".join(traceback.format_exception(error))
        return cls(row, pickled, f"In the loading process {os.getpid()}:\n{text}")

    def error(self) -> BaseException:
        """The exception, with its own type if that can be made here, and its traceback as cause."""
        error: Any = RuntimeError(self.text)
        for data in self.pickled:
            with contextlib.suppress(Exception):
                found = pickle.loads(data)
                if isinstance(found, tuple):
                    kind, arguments, attributes = found
                    found = kind.__new__(kind, *arguments)
                    vars(found).update(attributes)
                error = found
                break
        error.__cause__ = LoadingProcessError(self.text)
        exception: BaseException = error
        return exception


class LoadingProcessError(Exception):
    """Holds the traceback of an exception in a loading process."""


class Done(NamedTuple):
    """The answer to `Fill` or `Pad`. A process that could not start gives no ticket.

    Attributes:
        substitutes: For each row that was skipped, the index that it now holds, and the error.
        lengths: For each variable field, the length of each of the rows.
        warnings: The text and category of each since the last answer.
    """

    ticket: int | None
    failure: Failure | None
    substitutes: dict[int, tuple[int, DataError]]
    lengths: dict[str, list[int]]
    figures: Figures
    warnings: list[tuple[str, type[Warning]]]
