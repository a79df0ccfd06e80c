"""`open`: from a path and options to a source."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy.typing as npt

from headrace.base.checks import check_choice, refuse_given
from headrace.base.errors import DataError, MismatchError
from headrace.io.paths import Paths, find_files
from headrace.motion.options import METRES_PER_PIXEL, SIZE, MotionOptions
from headrace.motion.polylines.argoverse import ArgoverseScenes, find_scenarios, scenario_id
from headrace.motion.polylines.options import AGENTS, MAP_OFFSET, POINTS, POLYLINES, PolylineOptions
from headrace.motion.polylines.samples import PolylineSamples
from headrace.motion.polylines.source import PolylineSource, check_augment
from headrace.motion.polylines.waymo import WaymoScenes
from headrace.motion.source import MotionSource

REPRESENTATIONS = ("raster", "polylines")


def open(
    path: Paths,
    *,
    agents: str = "predict",
    agent_types: Sequence[str] | None = None,
    vectors: bool = False,
    layout: str = "HWC",
    dtype: npt.DTypeLike = "uint8",
    size: int | tuple[int, int] = SIZE,
    metres_per_pixel: float = METRES_PER_PIXEL,
    agent_position: tuple[float, float] | None = None,
    road_rule: str = "pixel",
    draw_agent_zero: bool = True,
    fixes: Sequence[str] = (),
    on_error: str = "raise",
    representation: str = "raster",
    max_agents: int = AGENTS,
    max_polylines: int = POLYLINES,
    polyline_points: int = POINTS,
    map_offset: tuple[float, float] = MAP_OFFSET,
    augment: bool | Sequence[str] | None = False,
) -> MotionSource | PolylineSource:
    """Open Waymo Open Motion or Argoverse 2: one sample for each target agent of each scene.

    A sample is a raster with the target's future, as MotionCNN takes it, or with
    `representation="polylines"` the tracks and map pieces around the target. The first call reads
    every Waymo record and saves an index in the cache folder.

    Args: Choosing samples
        path: A TFRecord file, a folder of them, a glob or a list. They may be gzipped, and hold
            tf.Example or Scenario records. A folder is read in the order of its names, without
            its subfolders. Or a folder of Argoverse 2 scenarios.
        representation: "raster", or "polylines", which needs Scenario records or Argoverse 2. Each
            refuses the other's options.
        agents: "predict" takes the agents marked for prediction, and "all" takes every agent
            with a valid future step. Polylines also have "interest", and "scene" for the recording
            car. A target must be valid at the current step.
        agent_types: Take only targets of these types; other agents are still shown. Waymo's are
            vehicle, pedestrian, cyclist, other and unset. `source.classes` lists a data set's.
        on_error: "skip" leaves out damaged records and stray files, with a warning for each.

    Args: Rasters
        layout: The raster's axes: "HWC", "CHW", or "CWH", which MotionCNN's weights need.
        dtype: The raster's type: uint8, or float32, float16 or bfloat16 scaled to 0..1.
        size: The raster's height and width in pixels, or one number for both.
        metres_per_pixel: The raster's scale. The default is MotionCNN's, 1 / 1.3125.
        agent_position: The target's (row, column). By default it is half way down and a quarter
            of the way across.
        vectors: Add `vector_data`, the table of agents' steps and road points.
        road_rule: "pixel" draws roads as OpenCV 4.13 to 5.1 do, and "subpixel" as 4.12 and earlier.
        draw_agent_zero: False leaves out the box of an agent with id 0, as MotionCNN does.
        fixes: Quirks of MotionCNN to mend: last_size, stop_signs, driveways, float32_vectors,
            invalid_future, wrap_angles, light_columns, past_only, or all.

    Args: Polylines
        max_agents: With polylines, the agents in a sample: the target and those nearest to it.
        max_polylines: With polylines, the pieces of map features in a sample.
        polyline_points: With polylines, the points in a piece.
        map_offset: With polylines, keep the pieces nearest to this (x, y), in metres in the
            target's frame.
        augment: With polylines, "flip" mirrors half of the samples and "rotate" turns each by up
            to 15 degrees. True does both.

    Examples:
        >>> rasters = hr.motion.open(hr.sample_data("motion"))
        >>> len(rasters), rasters[0]["raster"].shape
        (192, (224, 224, 25))
        >>> scenes = hr.motion.open(hr.sample_data("motion/scenario"), representation="polylines")
        >>> scenes[0]["agents"].shape, scenes[0]["polylines"].shape
        ((128, 11, 9), (768, 20, 6))
    """
    skip = check_choice("on_error", on_error, ("raise", "skip")) == "skip"
    drawing: dict[str, Any] = {
        "vectors": vectors,
        "layout": layout,
        "dtype": dtype,
        "size": size,
        "metres_per_pixel": metres_per_pixel,
        "agent_position": agent_position,
        "road_rule": road_rule,
        "draw_agent_zero": draw_agent_zero,
        "fixes": fixes,
    }
    shapes = PolylineOptions(
        max_agents=max_agents,
        max_polylines=max_polylines,
        polyline_points=polyline_points,
        map_offset=map_offset,
    )
    steps = check_augment(augment)
    path = list(path) if isinstance(path, Iterator) else path
    if check_choice("representation", representation, REPRESENTATIONS) == "polylines":
        _refuse_changed(MotionOptions(**drawing), representation)
        chosen = dataclasses.replace(shapes, agents=agents, agent_types=agent_types)
        listings = find_scenarios(path)
        scenes = (
            ArgoverseScenes(listings)
            if listings
            else WaymoScenes(find_files(path, recursive=False))
        )
        return PolylineSource(PolylineSamples(scenes, chosen, skip), steps)
    _refuse_changed(shapes, representation)
    if steps or agents in ("interest", "scene"):
        option = "augment" if steps else f"agents={agents!r}"
        raise ValueError(f"{option} needs representation='polylines'.")
    options = MotionOptions(agents=agents, agent_types=agent_types, **drawing)
    return MotionSource(_record_files(path), options, skip)


def _refuse_changed(options: Any, representation: str) -> None:
    """Refuse the other representation's options, unless they have their defaults."""
    defaults = vars(type(options)())
    changed = {name: True for name, value in vars(options).items() if value != defaults[name]}
    refuse_given(f"with representation={representation!r}", **changed)


def _record_files(path: Paths) -> list[str]:
    """The files to draw rasters from, which Argoverse 2's cannot be."""
    try:
        files = find_files(path, recursive=False)
    except DataError:
        if not (listings := find_scenarios(path)):
            raise
        found = listings[0].folder
    else:
        if not all(map(scenario_id, files)):
            return files
        found = files[0]
    raise MismatchError(
        "This is Argoverse 2, which has no rasters. Pass representation='polylines'.", found
    )
