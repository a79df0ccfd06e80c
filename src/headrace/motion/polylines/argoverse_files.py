"""The two files of an Argoverse 2 scenario: a Parquet table of states, and a JSON map."""

from __future__ import annotations

import codecs
import functools
from typing import Any

import numpy as np

from headrace.base.errors import damaged, import_extra, listing
from headrace.base.types import Array
from headrace.io.files import read_file
from headrace.motion.formats.scene import CROSSWALK, SceneError
from headrace.motion.polylines import scene
from headrace.motion.polylines.scene import Tracks

HISTORY_STEPS, FUTURE_STEPS = 50, 60
OBJECT_TYPES = (
    "vehicle",
    "pedestrian",
    "motorcyclist",
    "cyclist",
    "bus",
    "static",
    "background",
    "construction",
    "riderless_bicycle",
    "unknown",
)
LARGEST_FILE_BYTES = 1 << 26
MOST_ROWS = 1 << 20
MOST_TRACKS = 1 << 12

_STEPS = HISTORY_STEPS + FUTURE_STEPS
_SCORED = 2
_LANE, _BIKE_LANE, _BOUNDARY, _EDGE = 2, 3, 5, 15
# The columns that hold `FUTURE_QUANTITIES`, which are all that a state has here.
_QUANTITIES = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_COLUMN_TYPES = {
    **dict.fromkeys(("track_id", "object_type", "focal_track_id"), "string"),
    **dict.fromkeys(("object_category", "timestep"), "int64"),
    **dict.fromkeys(_QUANTITIES, "double"),
}


def read_tracks(path: str) -> Tracks:
    """The tracks of a `scenario_<id>.parquet` file, in the order of their first rows."""
    arrow = import_extra("pyarrow", "parquet")
    data = read_file(path, LARGEST_FILE_BYTES)
    try:
        return _tracks(_columns(arrow, data))
    except SceneError as error:
        raise damaged(str(error), path) from None
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise damaged(f"It is not a sound Parquet table: {str(error).strip()}", path) from None


def _columns(arrow: Any, data: bytes) -> dict[str, Any]:
    file = import_extra("pyarrow.parquet", "parquet").ParquetFile(
        arrow.BufferReader(data), pre_buffer=False, page_checksum_verification=True
    )
    if (rows := file.metadata.num_rows) > MOST_ROWS:
        raise SceneError(f"The table has {rows:,} rows; the limit is {MOST_ROWS:,}")
    table = file.read(list(_COLUMN_TYPES), use_threads=False)
    if missing := [name for name in _COLUMN_TYPES if table.schema.get_field_index(name) < 0]:
        raise SceneError(f"The table lacks the columns {listing(missing)}")
    if not table.num_rows:
        raise SceneError("The table has no rows")
    columns = {}
    for name, kind in _COLUMN_TYPES.items():
        column = table.column(name)
        if column.null_count:
            raise SceneError(f"The column {name} has empty cells")
        column = column if column.type == kind else column.cast(kind)
        columns[name] = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return columns


def _tracks(columns: dict[str, Any]) -> Tracks:
    encoded = columns["track_id"].dictionary_encode()
    names, owners = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    steps = columns["timestep"].to_numpy()
    if len(names) > MOST_TRACKS:
        raise SceneError(f"The table has {len(names):,} tracks; the limit is {MOST_TRACKS:,}")
    if len(outside := steps[(steps < 0) | (steps >= _STEPS)]):
        raise SceneError(f"The table has timestep {outside[0]}; they run from 0 to {_STEPS - 1}")
    cells = owners * _STEPS + steps
    values = np.zeros((len(_QUANTITIES), len(names), _STEPS))
    valid = np.zeros((len(names), _STEPS), bool)
    valid.reshape(-1)[cells] = True
    if np.count_nonzero(valid) < len(cells):
        raise SceneError("A track has two rows with the same timestep")
    for name, own in zip(_QUANTITIES, values, strict=True):
        own.reshape(-1)[cells] = columns[name].to_numpy()
    states = np.zeros((len(names), HISTORY_STEPS, scene.QUANTITIES))
    states[..., scene.FUTURE_QUANTITIES] = values[..., :HISTORY_STEPS].transpose(1, 2, 0)
    futures = values[..., HISTORY_STEPS:].transpose(1, 2, 0).copy()
    # Tracks are numbered as they appear, so the highest number so far rises at each first row.
    first_rows = np.maximum.accumulate(owners).searchsorted(np.arange(len(names)))
    kinds = [columns["object_type"][row].as_py() for row in first_rows.tolist()]
    if unknown := sorted(set(kinds).difference(OBJECT_TYPES)):
        raise SceneError(f"The object_type {unknown[0]!r} is none of {listing(OBJECT_TYPES)}")
    roles = scene.OF_INTEREST * (columns["object_category"].to_numpy()[first_rows] >= _SCORED)
    if (focal := columns["focal_track_id"][0].as_py()) not in names:
        raise SceneError(f"The focal track {focal!r} has no rows")
    roles[names.index(focal)] = scene.TO_PREDICT | scene.OF_INTEREST
    if "AV" in names:
        roles[names.index("AV")] |= scene.RECORDING_CAR
    types = np.array([OBJECT_TYPES.index(kind) for kind in kinds], np.int64)
    return Tracks(np.arange(len(names)), types, roles, states, futures, valid)


def read_map(path: str) -> tuple[Array, Array, Array]:
    """A `FullScene`'s `points`, `point_edges` and `road_types`, from a scenario's map file."""
    decoder, text = _map_decoder(), read_file(path, LARGEST_FILE_BYTES)
    try:
        found = decoder.decode(text.removeprefix(codecs.BOM_UTF8))
    except (import_extra("msgspec", "motion").DecodeError, ValueError, RecursionError) as error:
        raise damaged(f"It is not a sound Argoverse 2 map: {error}", path) from None
    lines, types = [], []
    for lane in found.lane_segments.values():
        lines += [lane.centerline, lane.left_lane_boundary, lane.right_lane_boundary]
        types += [_BIKE_LANE if lane.lane_type == "BIKE" else _LANE, _BOUNDARY, _BOUNDARY]
    for crossing in found.pedestrian_crossings.values():
        lines += [crossing.edge1, crossing.edge2]
        types += [CROSSWALK, CROSSWALK]
    for area in found.drivable_areas.values():
        lines.append(area.area_boundary)
        types.append(_EDGE)
    edges = np.cumsum([0, *map(len, lines)])
    points = np.zeros((edges[-1], 3))
    points[:, scene.X] = [point.x for line in lines for point in line]
    points[:, scene.Y] = [point.y for line in lines for point in line]
    return points, edges, np.array(types, np.int64)


@functools.cache
def _map_decoder() -> Any:
    """Checks and builds only what is used, five times as fast as `json`."""
    msgspec = import_extra("msgspec", "motion")

    def struct(name: str, *fields: Any) -> Any:
        return msgspec.defstruct(name, fields, gc=False)

    generic_list: Any = list
    generic_dict: Any = dict
    line = generic_list[struct("Point", ("x", float), ("y", float))]
    lane_lines = ("centerline", "left_lane_boundary", "right_lane_boundary")
    lane = struct("Lane", ("lane_type", str), *((name, line) for name in lane_lines))
    crossing = struct("Crossing", ("edge1", line), ("edge2", line))
    whole = struct(
        "Map",
        ("lane_segments", generic_dict[str, lane]),
        ("drivable_areas", generic_dict[str, struct("Area", ("area_boundary", line))]),
        ("pedestrian_crossings", generic_dict[str, crossing], {}),
    )
    return msgspec.json.Decoder(whole)
