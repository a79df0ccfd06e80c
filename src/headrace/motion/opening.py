"""`open`: from a path and options to a source."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from headrace.base.checks import check_choice
from headrace.io.paths import Paths, find_files
from headrace.motion.options import METRES_PER_PIXEL, SIZE, MotionOptions
from headrace.motion.source import MotionSource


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
) -> MotionSource:
    """Open Waymo Open Motion records: one sample for each target agent of each scene.

    The first call reads every record and saves an index in the cache folder.

    Args:
        path: A TFRecord file, a folder of them, a glob or a list. Plain or gzipped, holding
            tf.Example or Scenario records.
        agents: "predict" takes the agents marked for prediction, and "all" takes every agent
            with a valid future step. Either must be valid now.
        agent_types: Take only targets of these types: vehicle, pedestrian, cyclist, other, unset.
        vectors: Add `vector_data`, the table of agents' steps and road points.
        layout: The raster's axes: "HWC", "CHW", or "CWH", which MotionCNN's weights need.
        dtype: The raster's: uint8, or float32, float16 or bfloat16 scaled to 0..1.
        size: The raster's height and width in pixels, or one number for both.
        metres_per_pixel: The raster's scale.
        agent_position: The target's (row, column). By default half way down and a quarter across.
        road_rule: "pixel" draws roads as OpenCV 4.13 and later do, and "subpixel" as earlier ones.
        draw_agent_zero: False leaves out the box of an agent with id 0, as MotionCNN does.
        fixes: Quirks of MotionCNN to mend: last_size, stop_signs, driveways, float32_vectors,
            invalid_future, wrap_angles, light_columns, past_only, or all.
        on_error: "skip" leaves out damaged records and stray files, with a warning for each.
    """
    options = MotionOptions(
        agents=agents,
        agent_types=agent_types,
        vectors=vectors,
        layout=layout,
        dtype=dtype,
        size=size,
        metres_per_pixel=metres_per_pixel,
        agent_position=agent_position,
        road_rule=road_rule,
        draw_agent_zero=draw_agent_zero,
        fixes=fixes,
    )
    skip = check_choice("on_error", on_error, ("raise", "skip")) == "skip"
    return MotionSource(find_files(path, recursive=False), options, skip)
