"""`headrace inspect`: what is at a path, and whether all of it can be read."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import headrace
from headrace.base.errors import DataError, is_passing
from headrace.base.progress import progress_bar
from headrace.base.types import Arrays, Fingerprint
from headrace.cli.arguments import (
    DOMAINS,
    PREPARED,
    Data,
    command_parser,
    domain_module,
    parse_with_data,
    print_result,
)
from headrace.core.field import Field, empty_rows
from headrace.core.request import Request
from headrace.core.source import Source, Wrapper
from headrace.events.tools.detect import describe_recording
from headrace.io import paths
from headrace.loader.loader import Loader
from headrace.mri.tools.detect import facts as mri_facts
from headrace.preparation.manifest import is_prepared

_MOST_UNOPENED_FILES = 1000


def main(argv: Sequence[str]) -> int:
    parser = command_parser("inspect")
    parser.usage = "%(prog)s [--check] [--json] [DOMAIN] PATH [the domain's options]"
    parser.add_argument("--check", action="store_true", help="read everything; list damaged files")
    words = [word for word in argv if not word.startswith("-")]
    detected: dict[str, Any] = {}
    domains = (*DOMAINS, PREPARED)
    if words and (words[0] not in domains or len(words) == 1) and "--help" not in argv:
        if (facts := describe_recording(paths.resolve(words[0]))) is not None:
            python = f"events = hr.events.read({words[0]!r})"
            recording = {"domain": "events", "fields": {}, "summary": facts, "python": python}
            print_result("--json" in argv, recording, *_lines(recording))
            return 0
        domain, detected = _detect(words[0])
        argv = [domain, *argv]
    arguments, data = parse_with_data(parser, argv, detected, domains)
    damaged: dict[str, str] = {}
    source = _open(data, damaged) if arguments.check else data.open()
    values: dict[str, Any] = {"domain": data.domain}
    if source is not None:
        values |= {
            "samples": len(source),
            "fields": {name: str(field) for name, field in source.spec.items()},
            "summary": source.summary() | (mri_facts(source) if data.domain == "mri" else {}),
            "python": _python_line(data),
        }
    if arguments.check:
        values["damaged"] = damaged | ({} if source is None else _damaged_files(source))
    print_result(arguments.json, values, *_lines(values))
    return 1 if values.get("damaged") else 0


def _detect(path: str) -> tuple[str, dict[str, Any]]:
    location = paths.resolve(path)
    if is_prepared(location):
        return PREPARED, {}
    for domain in headrace._DOMAINS:
        options = domain_module(domain, "tools.detect").recognise(location)
        if options is not None:
            return domain, options
    paths.find_files(location)  # It raises if there is nothing there.
    raise DataError(
        f"No known layout was found. To see why, name the domain ({', '.join(DOMAINS)}), as in "
        "'headrace inspect weather PATH'.",
        path,
    )


def _open(data: Data, damaged: dict[str, str]) -> Source | None:
    """Open the data without the files that keep it from opening, and note those."""
    with paths.hiding(damaged):
        while len(damaged) < _MOST_UNOPENED_FILES:
            try:
                return data.open()
            except DataError as error:
                if is_passing(error):
                    raise
                is_one_file = error.path is not None and paths.is_file(error.path)
                if not is_one_file or error.path in damaged or isinstance(error, ValueError):
                    if not damaged:
                        raise
                    print(f"The rest could not be opened: {error}", file=sys.stderr)
                    break
                damaged[str(error.path)] = error.cause
    return None


class _Trial(Wrapper):
    """Reads every field of each sample, and notes the errors instead of raising them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.spec = {"tried": Field((), bool)}
        self.errors: list[tuple[int, str, str]] = []

    def read(self, request: Request, out: Arrays) -> None:
        scratch = request.context.scratch
        for row, index in enumerate(request.indices.tolist()):
            rows = {name: empty_rows(field, 1, scratch) for name, field in self.source.spec.items()}
            try:
                self.source.read(request.rows(slice(row, row + 1)), rows)
            except DataError as error:
                if is_passing(error):
                    raise
                self.errors.append((index, error.path or self.describe(index), error.cause))
        out["tried"][:] = True

    def fingerprint(self) -> Fingerprint:
        return self.source.fingerprint()


def _damaged_files(source: Source) -> dict[str, str]:
    trial = _Trial(source)
    with (
        Loader(trial, 16, rank=0, world_size=1) as loader,
        progress_bar("Checking", len(source)) as advance,
    ):
        for batch in loader:
            advance(len(batch["index"]))
    # Reversed, so that each file keeps the cause of its first damaged sample.
    return dict(sorted({path: cause for _, path, cause in sorted(trial.errors)[::-1]}.items()))


def _python_line(data: Data) -> str:
    options = "".join(f", {name}={value!r}" for name, value in data.options.items())
    opener = "open_prepared" if data.domain == PREPARED else f"{data.domain}.open"
    return f"source = hr.{opener}({data.path!r}{options})"


def _lines(values: dict[str, Any]) -> list[str]:
    lines = []
    if "python" in values:
        samples = {"samples": f"{values['samples']:,}"} if "samples" in values else {}
        facts = {"domain": values["domain"], **samples, **values["summary"]}
        width = max(map(len, [*facts, *values["fields"]]))
        for table in filter(None, (facts, values["fields"])):
            lines += [*(f"{title:<{width}}  {text}" for title, text in table.items()), ""]
        lines += ["import headrace as hr", values["python"], ""]
    if "damaged" in values:
        damaged = values["damaged"]
        lines += [f"{len(damaged)} damaged file(s):" if damaged else "Every sample can be read."]
        lines += [f"  {path}: {cause}" for path, cause in damaged.items()]
    return lines if lines[-1] else lines[:-1]
