"""The 25-channel picture of a scene, as one of its agents sees it.

It is drawn on a canvas of one word a pixel, small enough for the processor's cache: a bit for
each box channel, and a colour number for the roads. `paint` then writes the channels out once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.jit import jit
from headrace.core.request import Context
from headrace.core.types import Array
from headrace.motion import scene, shapes
from headrace.motion.geometry import turned
from headrace.motion.options import Options
from headrace.motion.paint import BOX_BITS, COLOUR_SHIFT, Painter, collect_marks
from headrace.motion.scene import AGENTS, HISTORY_STEPS, NOW, Scene, X, Y
from headrace.ops.words import unsigned

# Colour numbers: 0 is the background, then come the road types from -1, and then the lights.
_FIRST_ROAD_COLOUR = 2
_REDS = (255, 1, 13, 26, 39, 51, 64, 77, 89, 102, 115, 128, 140, 153, 166, 178, 191, 204, 216, 229, 242, 255)  # fmt: skip
_RED, _YELLOW, _GREEN = range(len(_REDS) + 1, len(_REDS) + 4)
_COLOURS = [
    (255, 255, 255),
    *((red, 0, 0) for red in _REDS),
    (255, 0, 0),
    (255, 211, 0),
    (0, 255, 0),
]
_DRIVEWAY_BLUE = (0, 0, 255)
_RED_STATES, _YELLOW_STATES, _GREEN_STATES = (
    sum(1 << state for state in states) for states in ((1, 4, 7), (2, 5, 8), (3, 6))
)

# Metres are scaled by this and then by `_View.scale`, in float32, because MotionCNN rounds twice.
_FIRST_SCALE = np.float32(3)
_FARTHEST = 2.0**31 - 1
_NOWHERE = -(2**31)
# In pixels, for the rounding of a box's corners.
_MARGIN = 2


class _View(NamedTuple):
    """The options that kernels need. `x` and `y` are the target's position in 1/512 pixel."""

    scale: Any
    x: float
    y: float
    draws_agent_zero: bool
    is_subpixel: bool
    draws_stop_signs: bool


class Rasteriser:
    """Draws rasters with one set of options."""

    def __init__(self, options: Options) -> None:
        unit = 1 << shapes.FRACTION_BITS
        row, column = options.agent_position
        self._view = _View(
            scale=np.float32(unit / (float(_FIRST_SCALE) * options.metres_per_pixel)),
            x=column * unit,
            y=row * unit,
            draws_agent_zero=options.draw_agent_zero,
            is_subpixel=options.road_rule == "subpixel",
            draws_stop_signs="stop_signs" in options.fixes,
        )
        self._size = options.size
        self._steps = (1, self._size[0]) if options.layout == "CWH" else (self._size[1], 1)
        colours = np.array(_COLOURS)
        if "driveways" in options.fixes:
            colours[_FIRST_ROAD_COLOUR + scene.DRIVEWAY] = _DRIVEWAY_BLUE
        self._painter = Painter(colours, options.dtype, interleaved=options.layout == "HWC")

    def draw(self, scenes: Sequence[Scene], rows: Array, out: Array, context: Context) -> None:
        """Fill `out[i]` with `scenes[i]` around the agent in its row `rows[i]`."""
        distinct = list({id(one): one for one in scenes}.values())
        numbers = {id(one): number for number, one in enumerate(distinct)}
        owners = np.array([numbers[id(one)] for one in scenes])
        history = _joined([one.history for one in distinct]).reshape(-1, *scenes[0].history.shape)
        edges = np.cumsum(
            [(0, 0), *((s.roads.points.size, len(s.roads.lines)) for s in distinct)], 0
        )
        # NumPy's float32 cosine is MotionCNN's; the C library's differs in the last bit.
        yaws = history[owners, scene.YAW, rows, NOW]
        pixels = math.prod(self._size)
        marks = context.scratch((len(rows), 2, pixels + 1), np.uint32)
        counts = np.empty(len(rows), np.int64)
        with context.stage("draw"), np.errstate(all="ignore"):
            angles = yaws[:, None, None] - history[owners, scene.YAW]
            flat_canvas = np.zeros(pixels, np.uint32)
            strides = [step * flat_canvas.itemsize for step in self._steps]
            _draw_scenes(
                self._view,
                (owners, rows.astype(np.int64), np.cos(yaws), np.sin(yaws)),
                (history, np.array([one.ids for one in distinct]), np.cos(angles), np.sin(angles)),
                _joined([one.roads.points for one in distinct]),
                _joined([one.roads.lines for one in distinct]).reshape(-1, scene.LINE_COLUMNS),
                edges,
                flat_canvas,
                (*self._size, *strides),
                marks,
                counts,
            )
        with context.stage("paint"):
            self._painter.paint(marks, counts, out)


def _joined(arrays: list[Array]) -> Array:
    """Flat and end to end. Unlike `np.concatenate`, this does not give up the GIL for each."""
    return np.frombuffer(b"".join(arrays), arrays[0].dtype)  # type: ignore[arg-type]


@jit
def _draw_scenes(
    view: _View,
    targets: tuple[Array, Array, Array, Array],
    agents: tuple[Array, Array, Array, Array],
    points: Array,
    lines: Array,
    edges: Array,
    flat_canvas: Array,
    layout: tuple[int, ...],
    marks: Array,
    counts: Array,
) -> None:
    owners, rows, cos, sin = targets
    histories, ids, box_cos, box_sin = agents
    canvas = np.lib.stride_tricks.as_strided(flat_canvas, layout[:2], layout[2:])
    for sample in range(len(rows)):
        owner, row = owners[sample], rows[sample]
        history = histories[owner]
        x, y = _scaled(view, history[X, row, NOW]), _scaled(view, history[Y, row, NOW])
        pose = (x, y, cos[sample], sin[sample])
        own_points = points[edges[owner, 0] : edges[owner + 1, 0]]
        _draw_roads(canvas, view, pose, own_points, lines[edges[owner, 1] : edges[owner + 1, 1]])
        _draw_agents(canvas, view, pose, history, ids[owner], row, box_cos[sample], box_sin[sample])
        counts[sample] = collect_marks(flat_canvas, marks[sample, 0], marks[sample, 1])


@jit(inline=True)
def _scaled(view: _View, metres: Any) -> Any:
    return metres * _FIRST_SCALE * view.scale


@jit(inline=True)
def _projected(view: _View, pose: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """A world position on the canvas, as float64 in 1/512 pixel."""
    u, v = turned(_scaled(view, x) - pose[0], _scaled(view, y) - pose[1], pose[2], pose[3])
    return np.float64(u) + view.x, np.float64(v) + view.y


@jit(inline=True)
def _is_drawable(x: float, y: float) -> Any:
    """False for NaN too."""
    return (abs(x) <= _FARTHEST) & (abs(y) <= _FARTHEST)


@jit(inline=True)
def _road_mark(road_type: int, light_bits: int) -> Any:
    colour = _FIRST_ROAD_COLOUR + road_type
    colour = _GREEN if light_bits & _GREEN_STATES else colour
    colour = _YELLOW if light_bits & _YELLOW_STATES else colour
    colour = _RED if light_bits & _RED_STATES else colour
    return np.uint32(colour << COLOUR_SHIFT)


@jit
def _draw_roads(canvas: Array, view: _View, pose: Any, points: Array, lines: Array) -> None:
    """`points` is flat: every x, and then every y."""
    count = len(points) // 2
    xs, ys = np.empty(count, np.int32), np.empty(count, np.int32)
    for point in range(count):
        x, y = _projected(view, pose, points[point], points[unsigned(count + point)])
        is_drawable = _is_drawable(x, y)
        xs[point] = np.int32(x if is_drawable else _NOWHERE)
        ys[point] = np.int32(y if is_drawable else _NOWHERE)
    for line in range(len(lines)):
        start, stop = lines[line, scene.START], lines[line, scene.STOP]
        if lines[line, scene.ROAD_ID] < 0 or _is_out_of_sight(canvas, xs, ys, start, stop):
            continue
        mark = _road_mark(lines[line, scene.ROAD_TYPE], lines[line, scene.LIGHT_BITS])
        for point in range(start + 1, stop):
            x0, y0 = np.int64(xs[unsigned(point - 1)]), np.int64(ys[unsigned(point - 1)])
            x1, y1 = np.int64(xs[unsigned(point)]), np.int64(ys[unsigned(point)])
            if min(x0, x1) == _NOWHERE:
                continue
            if view.is_subpixel:
                shapes.draw_subpixel_segment(canvas, x0, y0, x1, y1, BOX_BITS, mark)
            else:
                shapes.draw_segment(canvas, x0, y0, x1, y1, BOX_BITS, mark)
        if view.draws_stop_signs and lines[line, scene.ROAD_TYPE] == scene.STOP_SIGN:
            _draw_dot(canvas, shapes.pixel_of(xs[start]), shapes.pixel_of(ys[start]), mark)


@jit(inline=True)
def _is_out_of_sight(canvas: Array, xs: Array, ys: Array, start: int, stop: int) -> Any:
    left = right = xs[start]
    top = bottom = ys[start]
    for point in range(start, stop):
        left, right = min(left, xs[unsigned(point)]), max(right, xs[unsigned(point)])
        top, bottom = min(top, ys[unsigned(point)]), max(bottom, ys[unsigned(point)])
    return shapes.is_beyond(
        shapes.pixel_of(left) - _MARGIN,
        shapes.pixel_of(top) - _MARGIN,
        shapes.pixel_of(right) + _MARGIN,
        shapes.pixel_of(bottom) + _MARGIN,
        canvas.shape[1] - 1,
        canvas.shape[0] - 1,
    )


@jit
def _draw_dot(canvas: Array, column: int, row: int, mark: Any) -> None:
    for y in range(row - 1, row + 2):
        for x in range(column - 1, column + 2):
            if shapes.is_inside(canvas, x, y):
                shapes.put(canvas, x, y, BOX_BITS, mark)


@jit
def _draw_agents(
    canvas: Array,
    view: _View,
    pose: Any,
    history: Array,
    ids: Array,
    target: int,
    cos: Array,
    sin: Array,
) -> None:
    """`cos` and `sin` are (128, 11), of the target's yaw minus each agent's at each step."""
    corners, sides = np.empty((4, 2), np.int64), np.empty((4, 4), np.int64)
    unit, half = 1 << shapes.FRACTION_BITS, np.float32(0.5)
    for agent in range(AGENTS):
        is_drawn = view.draws_agent_zero if ids[agent] == 0 else ids[agent] > 0 or agent == target
        if not is_drawn:
            continue
        ahead = _scaled(view, history[scene.LENGTH, agent, NOW]) * half
        aside = _scaled(view, history[scene.WIDTH, agent, NOW]) * half
        reach = abs(ahead) + abs(aside) + _MARGIN * unit
        right, bottom = canvas.shape[1] * unit + reach, canvas.shape[0] * unit + reach
        for step in range(HISTORY_STEPS):
            x, y = _projected(view, pose, history[X, agent, step], history[Y, agent, step])
            is_drawable = history[scene.VALID, agent, step] > 0
            if not (is_drawable and -reach < x < right and -reach < y < bottom):
                continue
            for corner in range(4):
                dx, dy = ahead if 1 <= corner <= 2 else -ahead, aside if corner >= 2 else -aside
                u, v = turned(dx, dy, cos[agent, step], sin[agent, step])
                is_drawable &= _is_drawable(x + u, y + v)
                if is_drawable:
                    corners[corner, 0], corners[corner, 1] = x + u, y + v
            if is_drawable:
                channel = step if agent == target else HISTORY_STEPS + step
                shapes.draw_box(canvas, corners, np.uint32(1 << channel), sides)
