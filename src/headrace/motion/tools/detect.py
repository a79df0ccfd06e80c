"""Recognising Waymo motion records and Argoverse 2 folders."""

from __future__ import annotations

from typing import Any

from headrace.base.errors import DataError
from headrace.formats.records.tfrecord import first_payload
from headrace.io import paths
from headrace.io.files import File
from headrace.motion.formats.records import parse_scene
from headrace.motion.formats.scene import SceneError
from headrace.motion.polylines.argoverse import find_scenarios

_FILES_TRIED = 4


def recognise(path: str) -> dict[str, Any] | None:
    """The keywords with which `open` opens `path`, or None if it holds no driving scenes."""
    try:
        if find_scenarios(path):
            return {"representation": "polylines"}
        files = paths.find_files(path, recursive=False)
        # Files named as Waymo names them come first, and any notes beside them last.
        files.sort(key=lambda file: "tfrecord" not in file.rpartition("/")[2])
        if not any(_holds_scenes(file) for file in files[:_FILES_TRIED]):
            return None
        has_strays = any(File(f).size and not _holds_scenes(f) for f in files[-_FILES_TRIED:])
        return {"on_error": "skip"} if has_strays else {}
    except DataError:
        return None


def _holds_scenes(path: str) -> bool:
    payload = first_payload(path)
    if payload is None:
        return False
    try:
        parse_scene(payload)
    except SceneError:
        return False
    return True
