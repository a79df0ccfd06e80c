"""Progress bars for long work."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from headrace.base.text import printable


@contextlib.contextmanager
def progress_bar(
    title: str, total: int | None, *, show: bool = True, in_bytes: bool = False
) -> Iterator[Callable[[int], None]]:
    """Give a function that advances a bar on stderr. Nothing is drawn unless that is a terminal."""
    if not (show and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda amount: None
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    stderr = console.Console(stderr=True)
    with progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=total)
        yield lambda amount: bar.advance(task, amount)
