"""What the names of volumes' files say."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

NIFTI = (".nii", ".nii.gz")
ANALYZE_HEADERS = (".hdr", ".hdr.gz")
ANALYZE_VOXELS = (".img", ".img.gz")
NRRD = (".nrrd", ".nhdr")
METAIMAGE = (".mha", ".mhd")
SUFFIXES = (*NIFTI, *NRRD, *METAIMAGE, *ANALYZE_HEADERS)
"""The files that stand for a volume in a folder."""

LABEL_WORDS = {"seg", "segs", "segmentation", "segmentations", "label", "labels", "mask", "masks"}
LABEL_WORDS |= {"gt", "labelstr", "labelsva", "labelsts"}
IMAGE_WORDS = {"image", "images", "img", "imaging", "volume", "volumes"}
IMAGE_WORDS |= {"imagestr", "imagesva", "imagests"}

_ROLE_AND_NUMBER = re.compile(rf"({'|'.join(sorted(LABEL_WORDS | IMAGE_WORDS))})(\d+)")


def stem(path: str) -> str:
    """A path without its format's suffix."""
    suffix = next((s for s in (*SUFFIXES, *ANALYZE_VOXELS) if path.lower().endswith(s)), "")
    return path[: len(path) - len(suffix)]


def words(name: str) -> list[str]:
    """The words of a path in lower case. "label0001" is two."""
    found: list[str] = []
    for word in re.findall(r"[^\W_]+", stem(name).lower()):
        joined = _ROLE_AND_NUMBER.fullmatch(word)
        found += joined.groups() if joined else [word]
    return found


def below_common_folder(paths: Sequence[str]) -> list[str]:
    """Each path without the folder that they all share."""
    common = posixpath.commonprefix([path.rpartition("/")[0] + "/" for path in paths])
    return [path[common.rfind("/") + 1 :] for path in paths]
