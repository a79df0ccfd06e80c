"""The folders of the Medical Segmentation Decathlon and nnU-Net, and their `dataset.json`."""

from __future__ import annotations

import dataclasses
import json
import posixpath
import re
from collections.abc import Sequence

from headrace.base.errors import DataError, MismatchError, listing, no_such, warn
from headrace.datasets.splits import missing_split
from headrace.io import paths
from headrace.io.files import read_file
from headrace.mri.folders import modalities
from headrace.mri.folders.pairs import Channels, Pair, partners
from headrace.mri.formats import names
from headrace.mri.formats.volumes import find_volumes

# In lower case.
_FOLDERS = {
    "train": ("imagestr", "labelstr"),
    "val": ("imagesva", "labelsva"),
    "test": ("imagests", "labelsts"),
}
_CHANNEL_SUFFIX = re.compile(r"(.*)_(\d{4})", re.S)
_MOST_DESCRIPTION_BYTES = 1 << 26
_MOST_CLASSES = 1 << 16


@dataclasses.dataclass(frozen=True)
class _Description:
    """What `dataset.json` says. Only nnU-Net 2's promises that file names end in a channel."""

    classes: list[str] | None = None
    channels: dict[int, str] = dataclasses.field(default_factory=dict)
    is_numbered: bool = False


def find_cases(
    root: str, split: str, channels: Channels
) -> tuple[list[Pair], list[str] | None] | None:
    """A split's scans, and the classes if they are named; None for any other layout."""
    present = {e.name.lower(): e.path for e in paths.list_folder(root) if e.is_folder}
    offered = [name for name, (images, _) in _FOLDERS.items() if images in present]
    if not offered:
        return None
    if split not in offered:
        raise missing_split(split, root, f"It has {listing(offered)}.")

    def volumes(of: str) -> list[list[str]]:
        folders = [present.get(name) for name in _FOLDERS[of]]
        return [find_volumes(own) if own and paths.list_folder(own) else [] for own in folders]

    description = _read_description(paths.join(root, "dataset.json"))
    images, masks = volumes(split)
    images = images or find_volumes(present[_FOLDERS[split][0]])  # It says what is wrong.
    known, known_masks = (images, masks) if masks or split == "train" else volumes("train")
    cases = _cases(images, _is_numbered(images, known, known_masks, description))
    numbers = _channel_numbers(cases, _cases(known, True))
    labels = partners(list(cases), masks, root) if masks else [None] * len(cases)
    keep = None
    if channels is not None:
        keep = tuple(_position(one, numbers, description, root) for one in channels)
    pairs = [
        Pair(tuple(files.values()), mask, case=posixpath.basename(names.stem(case)), keep=keep)
        for (case, files), mask in zip(cases.items(), labels, strict=True)
    ]
    return pairs, description.classes


def warn_of_split_cases(images: Sequence[str]) -> None:
    """Warn if the channels of nnU-Net's cases are about to be taken for scans of their own."""
    folders = {posixpath.basename(posixpath.dirname(path)).lower() for path in images}
    if folders <= {own for own, _ in _FOLDERS.values()}:
        matches = (_CHANNEL_SUFFIX.fullmatch(names.stem(path)) for path in images)
        cases = [match[1] for match in matches if match]
        if 1 < len(set(cases)) < len(cases):
            warn(
                "It is named as a channel of an nnU-Net case, but each file is taken for a scan. "
                "To join them, open the folder above its own, and choose with split=.",
                images[0],
            )


def _is_numbered(
    images: Sequence[str], known: Sequence[str], masks: Sequence[str], description: _Description
) -> bool:
    """Whether case_0000 and case_0001 are channels of case. `known` are the images of `masks`."""
    if not any(names.stem(path).endswith("_0000") for path in images):
        return False
    if masks:
        return not _base_names(known) & _base_names(masks)
    if description.is_numbered:
        return True
    cases = _cases(images, True)
    if len(cases) == len(images) or all(
        re.search(r"\d", name) for name in _base_names(list(cases))
    ):
        return True
    is_numbered = len(cases) > 1
    warn(
        f"Nothing says what the numbers that end these names count, so they are taken for "
        f"{'channels' if is_numbered else 'patients'}. For channels, add a dataset.json with "
        "channel_names; for patients, pass a list of the files.",
        images[0],
    )
    return is_numbered


def _base_names(files: Sequence[str]) -> set[str]:
    roles = names.LABEL_WORDS | names.IMAGE_WORDS
    words = (names.words(posixpath.basename(path)) for path in files)
    return {" ".join(word for word in own if word not in roles) for own in words}


def _cases(images: Sequence[str], is_numbered: bool) -> dict[str, dict[int | None, str]]:
    """Each case's files by channel number, under its path. Unnumbered files have None."""
    cases: dict[str, dict[int | None, str]] = {}
    for image in images:
        match = _CHANNEL_SUFFIX.fullmatch(names.stem(image)) if is_numbered else None
        case, number = (match[1], int(match[2])) if match else (image, None)
        if other := cases.setdefault(case, {}).get(number):
            raise DataError(f"It is the same channel as {other}. Remove one of them.", image)
        cases[case][number] = image
    return cases


def _channel_numbers(
    cases: dict[str, dict[int | None, str]], training: dict[str, dict[int | None, str]]
) -> list[int]:
    """The numbers that all cases have, as the training cases do; none if files are unnumbered."""
    if all(None in files for files in cases.values()):
        return []
    model = next(iter((training or cases).values()))
    wanted = [number or 0 for number in model]
    for files in cases.values():
        if (numbers := [number or 0 for number in files]) != wanted:
            raise DataError(
                f"Its case has the channels {numbers}, but that of {next(iter(model.values()))} "
                f"has {wanted}. Give every case the same, or pass a list of (images, labels).",
                next(iter(files.values())),
            )
    return wanted


def _position(channel: str | int, numbers: list[int], description: _Description, root: str) -> int:
    """Where a channel, given by its name or number, lies among a scan's."""
    if isinstance(channel, str):
        named = description.channels
        same = modalities.canonical(channel)
        matches = [n for n, name in named.items() if modalities.canonical(name) == same]
        if len(matches) != 1:
            fault = no_such("single channel", channel, named.values())
            raise MismatchError(f"{fault} dataset.json names them; numbers work too.", root)
        channel = matches[0]
    if len(numbers) > 1 and channel not in numbers:
        raise MismatchError(no_such("channel", channel, numbers), root)
    return numbers.index(channel) if channel in numbers else channel


def _read_description(path: str) -> _Description:
    if not paths.is_file(path):
        return _Description()
    try:
        document = json.loads(read_file(path, _MOST_DESCRIPTION_BYTES))
        channels = document.get("channel_names") or document.get("modality") or {}
        return _Description(
            _classes(document.get("labels") or {}),
            {int(number): str(name) for number, name in channels.items()},
            "channel_names" in document,
        )
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        warn(f"It is not as nnU-Net writes it ({error}), so its names are not used.", path)
        return _Description()


def _classes(labels: dict[str, object]) -> list[str] | None:
    """The Decathlon maps numbers to names; nnU-Net 2 maps names to a number or a region's list."""
    named: dict[int, str] = {}
    for key, value in labels.items():
        if key.isdecimal() and isinstance(value, str):
            named[int(key)] = value
            continue
        numbers = [int(str(number)) for number in (value if isinstance(value, list) else [value])]
        for number in numbers:
            if len(numbers) == 1:
                named[number] = key
            named.setdefault(number, str(number))
    if max(named, default=0) >= _MOST_CLASSES:
        raise ValueError(f"it has a label of {_MOST_CLASSES:,} or more")
    return [named.get(number, str(number)) for number in range(max(named, default=-1) + 1)] or None
