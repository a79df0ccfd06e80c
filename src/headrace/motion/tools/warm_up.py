"""Small files of each format, whose reading compiles the kernels for `headrace compile`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

from headrace.core.source import Source
from headrace.motion import generate, opening


def _records(folder: Path) -> Iterator[Source]:
    for scenario, suffix in itertools.product((False, True), ("", ".gz")):
        path = folder / f"{scenario}.tfrecord{suffix}"
        yield opening.open(generate.write_scenes(path, 2, scenario=scenario, roads=1, agents=16))


FORMATS = {"TFRecord": _records}
