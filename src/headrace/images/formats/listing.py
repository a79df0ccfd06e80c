"""Finding the images that a folder, a glob or a list stands for, those in containers too."""

from __future__ import annotations

import collections
import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from headrace.base.errors import DataError, listing
from headrace.base.progress import progress_bar
from headrace.core.cache import Cache
from headrace.formats.archives.base import FileContainer, MemberPlace, PackedFile, is_hidden
from headrace.formats.archives.choose import CONTAINER_SUFFIXES, is_container, open_container
from headrace.formats.archives.parquet import ParquetContainer
from headrace.images.formats.decode import SUFFIXES
from headrace.images.formats.folders import UNLISTED_SUFFIXES
from headrace.io import paths
from headrace.io.files import read_file

LOOSE = -1

_LABEL_SUFFIX = ".cls"
_MOST_LABEL_BYTES = 1 << 12
_NUMBER_RANGE = re.compile(r"\{([0-9]{1,6})\.\.([0-9]{1,6})\}")
_KNOWN_SUFFIXES = (*SUFFIXES, *UNLISTED_SUFFIXES, *CONTAINER_SUFFIXES, _LABEL_SUFFIX)


class Item(NamedTuple):
    """An image. `owner` is its container's number, or `LOOSE` for a file of its own."""

    name: str
    owner: int
    place: MemberPlace
    label: int | str | None


@dataclasses.dataclass
class FoundImages:
    """The images in order.

    Attributes:
        root: The deepest folder that holds all files. A loose file's name is its path below it.
        classes: The names of the labels, if those are numbers and the files name them.
        notes: What to warn of, in sentences with no stop.
        folders: The stamp of each folder that was searched.
    """

    items: list[Item] = dataclasses.field(default_factory=list)
    containers: list[FileContainer] = dataclasses.field(default_factory=list)
    root: str = ""
    classes: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    folders: dict[str, tuple[int, int, int]] = dataclasses.field(default_factory=dict)


def expand(given: paths.Paths) -> list[list[str]]:
    """For each path, the files and folders that it stands for. A glob gives only known files."""
    several = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(several, Iterable):
        raise ValueError(f"Expected a path or a list of paths; got {type(given).__name__}.")
    found = []
    for path in (each for one in several for each in _numbered(paths.resolve(one))):
        matches = paths.find_files(path, is_item=paths.is_folder)
        if matches != [path]:
            matches = [match for match in matches if _is_known(match) or paths.is_folder(match)]
        if not matches:
            raise DataError(
                f"No file that matches ends in {listing(SUFFIXES)}, or is a container.", path
            )
        found.append(matches)
    if not found:
        raise ValueError("The list of paths is empty.")
    return found


def list_images(expanded: Sequence[Sequence[str]], without: str | None = None) -> FoundImages:
    """The images of what `expand` gave. The search does not enter the folder `without`."""
    found = FoundImages()
    files = [path for matches in expanded for path in _files(matches, without, found)]
    labels = {path for path in files if path.lower().endswith(_LABEL_SUFFIX)}
    files = [path for path in files if path not in labels]
    found.root = _common_folder(files)
    packed = paths.open_each(_members, list(filter(is_container, files)))
    with progress_bar("Listing images", len(files)) as advance:
        for path in files:
            if is_container(path):
                _add(found, *next(packed))
            else:
                beside = next((key for key in _label_names(path) if key in labels), None)
                label = beside and _label(read_file(paths.join(beside), _MOST_LABEL_BYTES))
                found.items.append(Item(path[len(found.root) :], LOOSE, (), label))
            advance(1)
    if not found.items:
        first = expanded[0][0]
        held = [entry.name for entry in paths.list_folder(first)] if paths.is_folder(first) else []
        raise DataError(
            f"There is no image here: no file or member ends in {listing(SUFFIXES)}. "
            + "".join(f"{note}. " for note in found.notes[:3])
            + (f"The folder holds: {listing(held, 10)}." if held else "Check the path."),
            first,
        )
    return found


def _numbered(path: str) -> list[str]:
    """The paths that WebDataset's "shard-{000..123}.tar" stands for, or just the path."""
    found = _NUMBER_RANGE.search(path)
    if found is None or not is_container(path) or int(found[1]) > int(found[2]):
        return [path]
    before, after, digits = path[: found.start()], path[found.end() :], len(found[1])
    numbers = range(int(found[1]), int(found[2]) + 1)
    return [paths.join(f"{before}{number:0{digits}}{after}") for number in numbers]


def _files(matches: Sequence[str], without: str | None, found: FoundImages) -> list[str]:
    """The files of one path, sorted. One that was named by itself may have any suffix."""
    if len(matches) == 1 and not paths.is_folder(matches[0]):
        return list(matches)

    def is_passed_over(folder: str) -> bool:
        found.folders[folder] = paths.folder_stamp(folder)
        return folder == without

    files: set[str] = set()
    for match in matches:
        if paths.is_folder(match):
            found.folders[match] = paths.folder_stamp(match)
            files.update(filter(_is_known, paths.walk(match, is_passed_over)))
        else:
            files.add(match)
    unread = {path for path in files if path.lower().endswith(UNLISTED_SUFFIXES)}
    found.notes += _left_out(sorted(unread))
    return sorted(files - unread)


def _members(path: str) -> tuple[FileContainer, list[PackedFile], list[str]]:
    """A container, its images in order and with their labels, and what to warn of."""
    container = open_container(path)
    notes: list[str] = []
    if isinstance(container, ParquetContainer):
        return container, list(container.members(notes)), notes
    images, unread, cache = [], [], Cache(0)
    labels: dict[str, list[int | str | None]] = collections.defaultdict(list)
    for member in container.members(notes):
        name = member.name.lower()
        if is_hidden(member.name):
            continue
        if name.endswith(SUFFIXES):
            images.append(member)
        elif name.endswith(_LABEL_SUFFIX):
            content = container.read(member.place, member.name, _MOST_LABEL_BYTES, cache)
            labels[member.name].append(_label(content))
        elif name.endswith(UNLISTED_SUFFIXES):
            unread.append(member.name)
    images.sort(key=lambda member: member.name)
    for position, (name, place, _) in enumerate(images if labels else ()):
        if own := next((labels[key] for key in _label_names(name) if key in labels), None):
            # A key may come again in a shard, with another label.
            images[position] = PackedFile(name, place, own.pop(0) if len(own) > 1 else own[0])
    return container, images, notes + _left_out(unread) + _shared_keys(images)


def _shared_keys(images: Sequence[PackedFile]) -> list[str]:
    """A note if every key has the same few images, as WebDataset stores masks or depths."""
    if len(images) < 2 or _label_names(images[0].name)[1] != _label_names(images[1].name)[1]:
        return []
    keys = {_label_names(image.name)[1] for image in images}
    endings = sorted({image.name.rpartition("/")[2].partition(".")[2] for image in images})
    if not (1 < len(endings) < len(keys) and len(keys) * len(endings) == len(images)):
        return []
    return [
        f"Each key has several images ({listing(endings, 4)}), and each of those is a sample of "
        "its own. If some are masks, keep them in a folder or container for masks="
    ]


def _add(
    found: FoundImages, container: FileContainer, members: list[PackedFile], notes: list[str]
) -> None:
    owner = len(found.containers)
    found.containers.append(container)
    found.items += [Item(name, owner, place, label) for name, place, label in members]
    found.notes += [note for note in notes if note not in found.notes[:1]]
    if classes := container.classes():
        if found.classes and classes != found.classes:
            raise DataError(
                f"Its classes ({listing(classes, 5)}) are not those of the files before it "
                f"({listing(found.classes, 5)}). Open each data set by itself.",
                container.file.path,
            )
        found.classes = classes


def _label_names(name: str) -> tuple[str, str]:
    """Where an image's label may be. WebDataset's key ends at the first dot."""
    folder, slash, last = name.rpartition("/")
    keys = last.rpartition(".")[0], last.partition(".")[0]
    return f"{folder}{slash}{keys[0]}{_LABEL_SUFFIX}", f"{folder}{slash}{keys[1]}{_LABEL_SUFFIX}"


def _label(content: bytes) -> int | str | None:
    text = content.decode("utf-8-sig", "replace").strip()
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else text or None


def _left_out(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [
        f"{len(names):,} image file(s), such as {names[0]}, were left out, because only "
        f"{listing(SUFFIXES)} are listed"
    ]


def _is_known(path: str) -> bool:
    return path.lower().endswith(_KNOWN_SUFFIXES)


def _common_folder(files: Sequence[str]) -> str:
    """With a slash at its end. Paths may be URLs, so `os.path.commonpath` will not do."""
    common = os.path.commonprefix(files)  # noqa: RUF071 - It is cut at a slash below.
    return common[: common.rfind("/") + 1]
