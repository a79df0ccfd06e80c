"""Cases whose files are named for their modalities, as in BraTS, BIDS and VerSe."""

from __future__ import annotations

import collections
import dataclasses
import posixpath
import re
from collections.abc import Hashable, Sequence

from headrace.base.errors import DataError, MismatchError, listing, warn
from headrace.mri.folders.pairs import Pair, unpaired
from headrace.mri.formats import names

_SPELLINGS = {"t1n": "t1", "t1w": "t1", "t1c": "t1ce", "t1gd": "t1ce", "t2w": "t2", "t2f": "flair"}
_MODALITIES = {"t1", "t1ce", "t2", "flair", "pd", "adc", "dwi", "swi", "ct", "pet", "mr", "mri"}
_LABEL_WORDS = names.LABEL_WORDS | {"segm", "truth", "gtv", "msk", "dseg", "roi"}
_ROLE_WORDS = _LABEL_WORDS | names.IMAGE_WORDS
# Until 2016, BraTS gave each file a folder and a number of its own.
_OLD_BRATS = re.compile(r"(?:VSD|SMIR)\..*\.(?:MR_(\w+)|OT)\.\d+")
_BIDS_NAME = re.compile(r"sub-[^\W_]+_.+")
# BIDS entities that tell one image from another. The rest describe how labels were made.
_BIDS_ACQUISITION = {"sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "split"}
_BIDS_ACQUISITION |= {"flip", "inv", "mt", "part", "chunk", "trc", "space"}


def canonical(modality: str) -> str:
    """One spelling for a modality that data sets spell in several ways."""
    return _SPELLINGS.get(modality.lower(), modality.lower())


@dataclasses.dataclass
class Case:
    """One patient's files at one visit. `images` has the paths of each modality."""

    id: str
    images: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    masks: list[str] = dataclasses.field(default_factory=list)

    def add(self, modality: str, path: str) -> None:
        self.images.setdefault(modality, []).append(path)


def find_cases(
    below: dict[str, str], masks: Sequence[str] | None, wanted: Sequence[str]
) -> list[Case] | None:
    """Group volumes into cases; None if their names do not give their modalities.

    Args:
        below: Each volume's path below its folder, under its whole path.
        masks: Which of them are labels, if the user said.
        wanted: Modalities that the user named, which may be any words.
    """
    stems = {path: names.stem(name).strip("/") for path, name in below.items()}
    given = None if masks is None else set(masks)
    is_bids = [bool(_BIDS_NAME.fullmatch(posixpath.basename(stem))) for stem in stems.values()]
    if 2 * sum(is_bids) > len(stems):
        return _bids_cases(stems, given, wanted)
    known = _MODALITIES | set(wanted)
    cases: dict[Hashable, Case] = {}
    labels = []
    for path, stem in stems.items():
        key, name, modality, has_label_word = _parse(stem, known)
        if has_label_word if given is None else path in given:
            labels.append((key, path))
        elif modality and not has_label_word:
            name = name or posixpath.basename(posixpath.dirname(path))
            cases.setdefault(key, Case(name)).add(modality, path)
        elif not (has_label_word or wanted):
            return None
    for key, path in labels if cases else ():
        # One case of BraTS 2020 has labels whose name is not its own.
        folder = _key([posixpath.dirname(stems[path])])
        case = cases.get(key) or (cases.get(folder) if is_published(path) else None)
        if case is None:
            raise unpaired(path)
        case.masks.append(path)
    return list(cases.values()) or None


def is_published(path: str) -> bool:
    """Whether a file is named as BraTS or BIDS name theirs, which makes its modality certain."""
    folder, name = path.split("/")[-2:]
    is_brats = any(part.lower().startswith("brats") for part in (folder, name))
    return is_brats or bool(_BIDS_NAME.match(name) or _OLD_BRATS.match(name))


def pairs_of(cases: Sequence[Case], wanted: Sequence[str]) -> list[Pair]:
    """Each case's scan, whose channels are those `wanted`, or else all in alphabetical order."""
    present = sorted({modality for case in cases for modality in case.images})
    is_labelled = any(case.masks for case in cases)
    pairs = []
    for case in cases:
        chosen = [case.images.get(modality, []) for modality in wanted or present]
        first = next(iter(case.images.values()))[0]
        fault: DataError | None = None
        if not all(chosen):
            fault = MismatchError(
                f"Its case has {listing(sorted(case.images))}, not {listing(wanted or present)}. "
                "Choose with channels=, or leave the case out of scans=.",
                first,
            )
        elif repeated := next((files for files in chosen if len(files) > 1), None):
            fault = unpaired(repeated[1])
        elif is_labelled and len(case.masks) != 1:
            fault = DataError(
                f"Its case has no partner among the labels, or several: {listing(case.masks, 5)}. "
                "Choose them with a glob in labels=, or leave the case out of scans=.",
                first,
            )
        images = tuple(files[0] for files in chosen if files) or (first,)
        pairs.append(Pair(images, next(iter(case.masks), None), id=case.id, fault=fault))
    return pairs


def _parse(stem: str, known: set[str]) -> tuple[Hashable, str, str | None, bool]:
    """A path's case as a key and as a name, its modality, and whether it is named as labels."""
    parts = stem.split("/")
    if old := _OLD_BRATS.fullmatch(parts[-1]):
        folders = [part for part in parts[:-1] if not _OLD_BRATS.fullmatch(part)]
        return _key(folders), "".join(folders[-1:]), old[1] and canonical(old[1]), not old[1]
    has_label_word = bool(_LABEL_WORDS.intersection(names.words(stem)))
    words = [word for word in re.finditer(r"[^\W_]+", stem) if canonical(word[0]) in known]
    # A label's name may end in the modality that it was drawn on, but its folder's is its case's.
    last = words[-1] if words else None
    is_own = last and (not has_label_word or "/" not in stem[last.end() :])
    if last and is_own:
        parts = (stem[: last.start()].rstrip("_-. ") + stem[last.end() :]).split("/")
        if stem[: last.start()].endswith("/"):
            parts = (stem[: last.start()] + stem[last.end() :].lstrip("_-. ")).split("/")
    name = next((part for part in reversed(parts) if _key([part])), "")
    return _key(parts), name, canonical(last[0]) if last else None, has_label_word


def _key(parts: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """The words of each part of a path that tell cases apart. A file may repeat its folder's."""
    split = (own for part in parts for own in part.split("/"))
    words = (tuple(w for w in names.words(part) if w not in _ROLE_WORDS) for part in split)
    return tuple(dict.fromkeys(filter(None, words)))


@dataclasses.dataclass(frozen=True)
class _BidsFile:
    path: str
    entities: dict[str, str]
    suffixes: list[str]

    @property
    def visit(self) -> tuple[str, str | None]:
        return self.entities["sub"], self.entities.get("ses")


def _bids_cases(
    stems: dict[str, str], given: set[str] | None, wanted: Sequence[str]
) -> list[Case] | None:
    raw: list[tuple[_BidsFile, bool]] = []
    derived: list[tuple[_BidsFile, bool]] = []
    labels, others = [], []
    for path, stem in stems.items():
        *folders, name = stem.split("/")
        if not _BIDS_NAME.fullmatch(name):
            others.append(path)
            continue
        tokens = [token.partition("-") for token in name.split("_")]
        entities = {key: value for key, _, value in tokens if key in _BIDS_ACQUISITION and value}
        file = _BidsFile(path, entities, [canonical(key) for key, dash, _ in tokens if not dash])
        has_label_word = _LABEL_WORDS.intersection(names.words(name.partition("_")[2]))
        is_derived = "derivatives" in folders
        if not is_derived:
            has_label_word |= _LABEL_WORDS.intersection(map(str.lower, folders))
        if has_label_word if given is None else path in given:
            labels.append(file)
        elif not (has_label_word or file.suffixes):
            others.append(path)
        elif not has_label_word:
            (derived if is_derived else raw).append((file, "anat" in folders))
    files = raw or derived
    chosen = [file for file, _ in files if file.suffixes[-1] in wanted]
    # Functional and diffusion runs lie on other grids than the anatomy.
    chosen = chosen or [file for file, is_anatomy in files if is_anatomy]
    chosen = chosen or [file for file, _ in files]
    if not chosen or not (wanted or any(f.suffixes[-1] in _MODALITIES for f in chosen) or labels):
        return None
    visits = {file.visit for file in chosen}
    if left := others + [f.path for f, _ in files if f.visit not in visits]:
        warn(f"{len(left)} files of no case with these modalities are left out.", left[0])
    return _bids_grouped(chosen, labels)


def _bids_grouped(images: Sequence[_BidsFile], labels: Sequence[_BidsFile]) -> list[Case]:
    """A visit is one case; or, if it repeats a modality, one for each run or the like."""
    counts = collections.Counter((file.visit, file.suffixes[-1]) for file in images)
    repeating = {visit for (visit, _), count in counts.items() if count > 1}
    masks = collections.defaultdict(list)
    for label in labels:
        masks[label.visit].append(label)
    members: dict[str, list[_BidsFile]] = {}
    for file in images:
        keys = file.entities if file.visit in repeating else ("sub", "ses")
        name = "_".join(f"{key}-{value}" for key, value in file.entities.items() if key in keys)
        members.setdefault(name, []).append(file)
    cases = []
    for name, files in members.items():
        cases.append(case := Case(name))
        for file in files:
            case.add(file.suffixes[-1], file.path)
        own = masks[files[0].visit]
        fitting = [m for m in own if any(m.entities.items() <= f.entities.items() for f in files)]
        if not fitting and files[0].visit not in repeating:
            fitting = own
        drawn_on = [mask for mask in fitting if case.images.keys() & mask.suffixes]
        case.masks = [mask.path for mask in drawn_on or fitting]
    return cases
