"""The options that look at a whole set of scans: `scans`, `fold`, the median and a label table."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_int
from headrace.base.errors import MismatchError, listing, no_such
from headrace.datasets.labels import label_column, labels_from_table
from headrace.datasets.names import Names
from headrace.io import paths
from headrace.mri.formats import names
from headrace.mri.formats.scan import MriScan
from headrace.mri.options import STORED_AXES, MriOptions
from headrace.mri.transforms.base import is_list

_TABLES = (".csv", ".tsv", ".txt")


def checked_fold(fold: Any, split: str) -> tuple[int, int] | None:
    """Accept None, or (k, n) for the split "train" or "val"."""
    if fold is None:
        return None
    if not is_list(fold) or len(fold) != 2:
        raise ValueError(f"fold must be (k, n), such as (0, 5); got {fold!r}.")
    if split not in ("train", "val"):
        raise ValueError(f"fold divides the training scans into 'train' and 'val', not {split!r}.")
    count = check_int("fold's n", fold[1], 2)
    return check_int("fold's k", fold[0], 0, count - 1), count


def chosen(
    ids: Mapping[str, str], wanted: Sequence[str] | None, fold: tuple[int, int] | None, split: str
) -> list[str]:
    """The ids of the `wanted` scans in a fold's split. `ids` has them under all their names."""
    taken = _wanted(ids, wanted)
    if fold is None:
        return taken
    everything = sorted(set(ids.values()))
    held_out = set(everything[fold[0] :: fold[1]])
    kept = [name for name in taken if (name in held_out) == (split == "val")]
    if not kept:
        raise MismatchError(
            f"fold={fold} of {len(everything)} scans leaves none of {listing(taken, 5)} for "
            f"{split!r}. Use fewer folds, or other scans."
        )
    return kept


def median_spacing(scans: Iterable[MriScan], options: MriOptions) -> tuple[float, ...]:
    """The median along each of the mask's axes, once the scans are oriented."""
    spacings = []
    for scan in scans:
        code = options.orientation
        axes = scan.with_nibabel_directions().turn_to(code).axes if code else (0, 1, 2)
        spacings.append([scan.spacing[axes[STORED_AXES.index(letter)]] for letter in options.axes])
    return tuple(np.median(spacings, axis=0).tolist())


def table_path(labels: object) -> str | None:
    """The path of the table that `labels` names, if it names one."""
    is_path = isinstance(labels, str | os.PathLike)
    is_table = is_path and str(labels).lower().endswith(_TABLES)
    return paths.resolve(labels) if is_table else None  # type: ignore[arg-type]


def labelled(
    scans: Sequence[MriScan], ids: Mapping[str, str], table: str
) -> tuple[list[MriScan], list[str]]:
    """The scans with their classes from a table, and all of its classes."""
    known = _ScanNames(ids)
    rows, values, classes = labels_from_table(table, (0, label_column(table)), known, spare=True)
    found = dict(zip((known[row] for row in rows), values.tolist(), strict=True))
    if missing := [scan.id for scan in scans if scan.id not in found]:
        raise MismatchError(
            f"It has no row for {listing(missing, 5)}. Add them, or choose others with scans=.",
            table,
        )
    return [dataclasses.replace(scan, label=found[scan.id]) for scan in scans], classes


class _ScanNames(Names):
    """Finds a scan by its id or its case's name, with or without a volume's suffix."""

    what = "a scan of this split"
    column_advice = "put the scans' ids in the first column"

    def __init__(self, ids: Mapping[str, str]) -> None:
        positions = {name: at for at, name in enumerate(dict.fromkeys(ids.values()))}
        super().__init__(list(positions), ())
        self._aliases = {alias: [positions[name]] for alias, name in ids.items()}

    def find(self, name: str) -> Sequence[int]:
        stem = names.stem(name).removesuffix(".h5")
        return self._aliases.get(name) or self._aliases.get(stem) or super().find(stem)

    def has_suffix(self, name: str) -> bool:
        return names.stem(name) != name


def _wanted(ids: Mapping[str, str], wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        return list(dict.fromkeys(ids.values()))
    if isinstance(wanted, Mapping) or not isinstance(wanted, Iterable):
        raise ValueError(f"scans must be a list of ids; got {type(wanted).__name__}.")
    given = [wanted] if isinstance(wanted, str) else list(wanted)
    if not given:
        raise ValueError("scans is empty. Name at least one scan, or pass None for all.")
    for name in given:
        if name not in ids:
            raise MismatchError(no_such("scan", name, ids, 10))
    # A set's order differs between runs.
    ordered = sorted(given) if isinstance(wanted, set | frozenset) else given
    return list(dict.fromkeys(ids[name] for name in ordered))
