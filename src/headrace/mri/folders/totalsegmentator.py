"""TotalSegmentator's folders: for each case, an image beside a folder of structures."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from headrace.base.errors import DataError, listing, warn
from headrace.datasets.splits import missing_split, reached_split
from headrace.datasets.tables import read_table
from headrace.io import paths
from headrace.mri.folders.pairs import Pair
from headrace.mri.folders.structures import Structures
from headrace.mri.formats import names

_MOST_TABLE_BYTES = 1 << 26


def find_cases(root: str, found: Sequence[str]) -> tuple[list[Pair], list[str]] | None:
    """The scans among the volumes below `root`, and the classes; None for any other layout."""
    masks: dict[str, dict[str, str]] = {}
    images = {}
    for path in found:
        folder, name = posixpath.split(names.stem(path))
        if posixpath.basename(folder) == "segmentations":
            masks.setdefault(posixpath.dirname(folder), {})[name] = path
        elif name in ("ct", "mri") and folder not in images:
            images[folder] = path
    if not masks.keys() <= images.keys() or max(map(len, masks.values()), default=0) < 2:
        return None
    classes = ["background", *sorted({name for own in masks.values() for name in own})]
    pairs = []
    for folder, image in images.items():
        own, case = masks.get(folder, {}), folder[len(root) + 1 :] or posixpath.basename(folder)
        if absent := [name for name in classes[1:] if name not in own]:
            warn(f"It has no mask for {listing(absent, 5)}, which count as background.", image)
        by_label = {label: own[name] for label, name in enumerate(classes) if label and name in own}
        place = type(image)(f"{folder}/segmentations")
        pairs.append(Pair((image,), Structures(place, by_label) if own else None, id=case))
    return pairs, classes


def of_split(root: str, pairs: list[Pair], split: str) -> list[Pair]:
    """The cases that `meta.csv` puts in a split. Without that table, all of them train."""
    splits = dict.fromkeys((pair.id for pair in pairs), "train")
    if paths.is_file(table := paths.join(root, "meta.csv")):
        header, rows = read_table(table, {"image_id", "split"}.issubset, _MOST_TABLE_BYTES)
        if header is None:
            raise DataError(
                "Expected a table with the columns image_id and split. Mend it, or remove it.",
                table,
            )
        named = (dict(zip(header, row.cells, strict=False)) for row in rows)
        splits = {row.get("image_id", ""): row.get("split", "") for row in named}
        if unlisted := [pair.id for pair in pairs if pair.id not in splits]:
            warn(
                f"{len(unlisted)} cases that it lacks are left out: {listing(unlisted, 5)}.", table
            )
    present = sorted({str(splits[pair.id]) for pair in pairs if pair.id in splits})
    if (reached := reached_split(split, present)) not in present:
        raise missing_split(split, root, f"It has {listing(present)}.")
    return [pair for pair in pairs if splits.get(pair.id) == reached]
