"""Data sets kept as one folder for each class, and their labels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from headrace.base.blame import Blaming
from headrace.base.errors import listing
from headrace.base.locks import user_code
from headrace.base.types import Array
from headrace.io import paths

_CLASSES_SHOWN = 10


def class_names(folder: str, ignored: Collection[str] = ()) -> list[str]:
    """The names of the sub-folders by code point: capitals first, and "n10" before "n2"."""
    return [e.name for e in paths.list_folder(folder) if e.is_folder and e.name not in ignored]


def class_files(
    folder: str,
    suffixes: Collection[str],
    name_key: Callable[[str], Any] = str,
    on_folder: Callable[[str], None] = lambda folder: None,
) -> list[str]:
    """The paths of the files below one class's folder: by folder, and then by name.

    Args:
        suffixes: Take only names that end so, in any case. Give them in lower case.
        name_key: Sorts the names in a folder; `paths.natural_key` compares digits as numbers.
        on_folder: Told of each folder just before it is listed.
    """

    def place(path: str) -> tuple[str, Any]:
        parent, _, name = path.rpartition("/")
        return parent, name_key(name)

    def is_item(inner: str) -> bool:
        on_folder(inner)
        return False

    on_folder(folder)
    endings = tuple(suffixes)
    found = paths.walk(folder, is_item)
    return sorted((path for path in found if path.lower().endswith(endings)), key=place)


def label_table(classes: Sequence[str], label_transform: Callable[[int], Any] | None) -> Array:
    """What the `label` field holds for each class, under the option `label_transform`."""
    if label_transform is None:
        return np.arange(len(classes), dtype=np.int64)
    with user_code, Blaming("label_transform"):
        rows = [np.asarray(label_transform(label)).copy() for label in range(len(classes))]
    if len({row.shape for row in rows}) > 1 or any(row.dtype.hasobject for row in rows):
        raise ValueError("label_transform must return numbers, text or arrays of one shape.")
    return np.stack(rows)


def label_name(label: Any, classes: Sequence[str]) -> str:
    """A label's class, for a title; or its value, if a transform has made it something else."""
    label = np.asarray(label)
    is_class = label.ndim == 0 and label.dtype.kind in "iu" and 0 <= label < len(classes)
    return classes[int(label)] if is_class else str(label)


def class_facts(classes: Sequence[str], labels: Array) -> dict[str, str]:
    """The lines about classes in a source's summary."""
    counts = np.bincount(labels[(labels >= 0) & (labels < len(classes))], minlength=len(classes))
    return {
        "classes": f"{len(classes)}: {listing(classes, _CLASSES_SHOWN)}",
        "samples a class": f"{counts.min():,} to {counts.max():,}",
    }
