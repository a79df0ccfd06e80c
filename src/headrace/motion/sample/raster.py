"""The 25-channel image of a scene, as one of its agents sees it.

It is drawn on a canvas of one word a pixel, small enough for the processor's cache: a bit for
each box channel, and a colour number for the roads. `paint` then writes the channels out once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from headrace.base.types import Array
from headrace.core.buffers import aligned_bytes
from headrace.jit.decorators import jit, lean_jit
from headrace.jit.intrinsics import finish_streaming, pointer_to
from headrace.jit.words import unsigned
from headrace.motion.formats import scene
from headrace.motion.formats.scene import AGENTS, HISTORY_STEPS, NOW, Scene, X, Y
from headrace.motion.options import MotionOptions
from headrace.motion.sample import shapes
from headrace.motion.sample.geometry import turned
from headrace.motion.sample.paint import COLOUR_SHIFT, GROUP_PIXELS, Brush, new_brush, paint
from headrace.motion.sample.shapes import RasterCanvas
from headrace.motion.sample.stamps import NO_SHAPE, Stamps, new_stamps, shape_of, stamp_box

# Colour numbers: 0 is the background, then come the road types from -1, and then the lights.
_FIRST_ROAD_COLOUR = 2
_REDS = [255, 1, 13, 26, 39, 51, 64, 77, 89, 102, 115, 128]
_REDS += [140, 153, 166, 178, 191, 204, 216, 229, 242, 255]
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
# This margin allows for the rounding of a box's corners.
_MARGIN_PIXELS = 2
_ADDRESS_COLUMNS = 6
_BOXES = AGENTS * HISTORY_STEPS
_UNSEEN = -1
_HISTORY_SHAPE = (scene.QUANTITIES, _BOXES)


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

    def __init__(self, options: MotionOptions) -> None:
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
        self._options = options
        self._idle_tools: list[_Tools] = []

    def draw(self, scenes: Sequence[Scene], rows: Array, out: Array) -> None:
        """Fill `out[i]` with `scenes[i]` around the agent in its row `rows[i]`."""
        try:
            tools = self._idle_tools.pop()
        except IndexError:
            tools = _new_tools(self._options)
        per_point = np.empty((5, max(one.roads.points.shape[1] for one in scenes)), np.int32)
        rasters = out.reshape(len(out), -1).view(np.uint8)
        _draw_batch(self._view, _gather(scenes, rows), tools, per_point, rasters)
        self._idle_tools.append(tools)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_tools": []}


class _Pose(NamedTuple):
    """The target's scaled world position, and the cosine and sine of its yaw, all in float32."""

    x: Any
    y: Any
    cos: Any
    sin: Any


class _Corner(NamedTuple):
    """A box's corner, at the int32 column `x` and row `y`."""

    is_drawable: Any
    x: Any
    y: Any


class _Tools(NamedTuple):
    """What one thread draws with. The canvas is blank between samples.

    Attributes:
        sizes: float32 (2, boxes): half of each box's length and width, in 1/512 pixel.
        plan: int32 (2, boxes): what `shape_of` gives for each, or `_UNSEEN` for its shape.
    """

    canvas: RasterCanvas
    stamps: Stamps
    brush: Brush
    box: Array
    pending_box: Array
    sizes: Array
    plan: Array


def _new_tools(options: MotionOptions) -> _Tools:
    height, width = options.size
    is_transposed = options.layout == "CWH"
    words = aligned_bytes(4 * (height * width + -(height * width) % GROUP_PIXELS)).view(np.uint32)
    words[:] = 0
    canvas = RasterCanvas(words, width, height, *((height, 1) if is_transposed else (1, width)))
    colours = np.array(_COLOURS)
    if "driveways" in options.fixes:
        colours[_FIRST_ROAD_COLOUR + scene.DRIVEWAY] = _DRIVEWAY_BLUE
    brush = new_brush(colours, options.dtype, is_interleaved=options.layout == "HWC")
    box, pending_box = np.empty((2, 4, 2), np.int64)
    sizes, plan = np.empty((2, _BOXES), np.float32), np.empty((2, _BOXES), np.int32)
    return _Tools(canvas, new_stamps(is_transposed), brush, box, pending_box, sizes, plan)


class _Batch(NamedTuple):
    """Several samples, in a form that one kernel call can take. Their scenes must outlive it.

    Attributes:
        order: int64 (samples,). It brings those of one scene together, while that is in the cache.
        rows: int64 (samples,): each target's row in its scene.
        cos, sin: float32 (samples,), of each target's yaw.
        box_cos, box_sin: float32 (samples, 128 * 11), of its yaw minus each agent's at each step.
        scenes: int64 (samples, 6): where each scene's four arrays lie, and its map's two sizes.
    """

    order: Array
    rows: Array
    cos: Array
    sin: Array
    box_cos: Array
    box_sin: Array
    scenes: Array


def _gather(scenes: Sequence[Scene], rows: Array) -> _Batch:
    addresses = np.empty((len(rows), _ADDRESS_COLUMNS), np.int64)
    yaws = np.empty(len(rows), np.float32)
    angles = np.empty((len(rows), _BOXES), np.float32)
    for sample, (one, row) in enumerate(zip(scenes, rows.tolist(), strict=True)):
        _note_scene(one.history, one.ids, *one.roads, row, sample, addresses, yaws, angles)
    order = sorted(range(len(scenes)), key=lambda sample: id(scenes[sample]))
    # NumPy's float32 cosine is MotionCNN's; the C library's can differ in the last bit.
    with np.errstate(all="ignore"):
        return _Batch(
            order=np.array(order),
            rows=rows.astype(np.int64),
            cos=np.cos(yaws),
            sin=np.sin(yaws),
            box_cos=np.cos(angles),
            box_sin=np.sin(angles),
            scenes=addresses,
        )


@lean_jit(hold_gil=True)
def _note_scene(
    history: Array,
    ids: Array,
    points: Array,
    lines: Array,
    row: int,
    sample: int,
    addresses: Array,
    yaws: Array,
    angles: Array,
) -> None:
    """Fill a sample's row of the last three arrays. Copying its scene would be a tenth slower."""
    places = history.ctypes.data, ids.ctypes.data, points.ctypes.data, lines.ctypes.data
    for column, address in enumerate(places):
        addresses[sample, column] = address
    addresses[sample, -2], addresses[sample, -1] = points.shape[1], len(lines)
    yaws[sample] = yaw = history[scene.YAW, row, NOW]
    for agent in range(AGENTS):
        for step in range(HISTORY_STEPS):
            angles[sample, agent * HISTORY_STEPS + step] = yaw - history[scene.YAW, agent, step]


@jit
def _draw_batch(view: _View, batch: _Batch, tools: _Tools, per_point: Array, out: Array) -> None:
    floats, integers = batch.cos, batch.rows
    for sample in batch.order:
        history_at, ids_at, points_at, lines_at, point_count, line_count = batch.scenes[sample]
        history = carray(pointer_to(history_at, floats), _HISTORY_SHAPE)
        ids = carray(pointer_to(ids_at, floats), AGENTS)
        points = carray(pointer_to(points_at, floats), (2, point_count))
        lines = carray(pointer_to(lines_at, integers), (line_count, scene.LINE_COLUMNS))
        row = batch.rows[sample]
        now = row * HISTORY_STEPS + NOW
        x, y = _scaled(view, history[X, now]), _scaled(view, history[Y, now])
        pose = _Pose(x, y, batch.cos[sample], batch.sin[sample])
        xs, ys = per_point[X][:point_count], per_point[Y][:point_count]
        _project_points(view, pose, points, xs, ys)
        _draw_roads(tools.canvas, view, lines, xs, ys, per_point[2:])
        turns = batch.box_cos[sample], batch.box_sin[sample]
        _draw_agents(tools, view, pose, history, ids, row, turns)
        paint(tools.canvas.words, tools.brush, out[sample])
    finish_streaming()


@lean_jit(inline=True)
def _scaled(view: _View, metres: Any) -> Any:
    return metres * _FIRST_SCALE * view.scale


@lean_jit(inline=True)
def _projected(view: _View, pose: _Pose, x: Any, y: Any) -> tuple[Any, Any]:
    """A world position on the canvas, as float64 in 1/512 pixel."""
    u, v = turned(_scaled(view, x) - pose.x, _scaled(view, y) - pose.y, pose.cos, pose.sin)
    return np.float64(u) + view.x, np.float64(v) + view.y


@lean_jit(inline=True)
def _is_drawable(x: float, y: float) -> Any:
    """Whether a position is near enough to be drawn, which NaN is not."""
    return (abs(x) <= _FARTHEST) & (abs(y) <= _FARTHEST)


@lean_jit(inline=True)
def _road_mark(road_type: int, light_bits: int) -> Any:
    colour = _FIRST_ROAD_COLOUR + road_type
    colour = _GREEN if light_bits & _GREEN_STATES else colour
    colour = _YELLOW if light_bits & _YELLOW_STATES else colour
    colour = _RED if light_bits & _RED_STATES else colour
    return np.uint32(colour << COLOUR_SHIFT)


@lean_jit
def _project_points(view: _View, pose: _Pose, points: Array, xs: Array, ys: Array) -> None:
    for point in range(len(xs)):
        x, y = _projected(view, pose, points[X, point], points[Y, point])
        is_drawable = _is_drawable(x, y)
        xs[point] = np.int32(x if is_drawable else shapes.NOWHERE)
        ys[point] = np.int32(y if is_drawable else shapes.NOWHERE)


@lean_jit
def _draw_roads(
    canvas: RasterCanvas, view: _View, lines: Array, xs: Array, ys: Array, plan: Array
) -> None:
    shapes.plan_segments(canvas, xs, ys, view.is_subpixel, plan)
    for line in range(len(lines)):
        if lines[line, scene.ROAD_ID] < 0:
            continue
        start, stop = lines[line, scene.START], lines[line, scene.STOP]
        mark = _road_mark(lines[line, scene.ROAD_TYPE], lines[line, scene.LIGHT_BITS])
        shapes.draw_polyline(canvas, xs, ys, view.is_subpixel, plan, start, stop, mark)
        if view.draws_stop_signs and lines[line, scene.ROAD_TYPE] == scene.STOP_SIGN:
            shapes.draw_dot(canvas, xs[start], ys[start], mark)


@lean_jit
def _draw_agents(
    tools: _Tools, view: _View, pose: _Pose, history: Array, ids: Array, target: int, turns: Any
) -> None:
    canvas, stamps, _, box, pending_box, sizes, plan = tools
    half = np.float32(0.5)
    for agent in range(AGENTS):
        ahead = _scaled(view, history[scene.LENGTH, agent * HISTORY_STEPS + NOW]) * half
        aside = _scaled(view, history[scene.WIDTH, agent * HISTORY_STEPS + NOW]) * half
        for number in range(agent * HISTORY_STEPS, (agent + 1) * HISTORY_STEPS):
            sizes[0, unsigned(number)], sizes[1, unsigned(number)] = ahead, aside
    _plan_boxes(canvas, view, pose, history, turns, sizes, plan)
    for agent in range(AGENTS):
        is_drawn = view.draws_agent_zero if ids[agent] == 0 else ids[agent] > 0 or agent == target
        if not is_drawn:
            continue
        # An agent that stands still has the same box at several steps, which is drawn once.
        pending = 0
        for step in range(HISTORY_STEPS):
            number = unsigned(agent * HISTORY_STEPS + step)
            mark = 1 << (step if agent == target else HISTORY_STEPS + step)
            if plan[0, number] > NO_SHAPE:
                stamp_box(canvas, plan[0, number], plan[1, number], mark, stamps)
            elif plan[0, number] == NO_SHAPE:
                _, xs, ys = _corners(canvas, view, pose, history, turns, sizes, number)
                for corner in range(4):
                    box[corner, X], box[corner, Y] = xs[corner], ys[corner]
                if pending and _differ(box, pending_box):
                    shapes.draw_box(canvas, pending_box, np.uint32(pending), stamps.sides)
                    pending = 0
                pending |= mark
                for corner in range(4):
                    pending_box[corner, X], pending_box[corner, Y] = xs[corner], ys[corner]
        if pending:
            shapes.draw_box(canvas, pending_box, np.uint32(pending), stamps.sides)


@lean_jit
def _plan_boxes(
    canvas: RasterCanvas,
    view: _View,
    pose: _Pose,
    history: Array,
    turns: Any,
    sizes: Array,
    plan: Array,
) -> None:
    """This loop has no branches, so it finds the corners of many boxes at a time."""
    for number in range(_BOXES):
        is_seen, xs, ys = _corners(canvas, view, pose, history, turns, sizes, number)
        shape, plan[1, number] = shape_of(canvas, xs, ys)
        plan[0, number] = shape if is_seen else _UNSEEN


@lean_jit(inline=True)
def _corners(
    canvas: RasterCanvas,
    view: _View,
    pose: _Pose,
    history: Array,
    turns: Any,
    sizes: Array,
    number: Any,
) -> Any:
    """Whether a box may be in sight and can be drawn, and the columns and rows of its corners."""
    x, y = _projected(view, pose, history[X, number], history[Y, number])
    cosines, sines = turns
    ahead, aside, cos, sin = sizes[0, number], sizes[1, number], cosines[number], sines[number]
    unit = 1 << shapes.FRACTION_BITS
    reach = abs(ahead) + abs(aside) + _MARGIN_PIXELS * unit
    is_seen = (-reach < x) & (x < canvas.width * unit + reach) & (history[scene.VALID, number] > 0)
    is_seen &= (-reach < y) & (y < canvas.height * unit + reach)
    a, b = _corner(x, y, -ahead, -aside, cos, sin), _corner(x, y, ahead, -aside, cos, sin)
    c, d = _corner(x, y, ahead, aside, cos, sin), _corner(x, y, -ahead, aside, cos, sin)
    is_seen &= a.is_drawable & b.is_drawable & c.is_drawable & d.is_drawable
    return is_seen, (a.x, b.x, c.x, d.x), (a.y, b.y, c.y, d.y)


@lean_jit(inline=True)
def _corner(x: float, y: float, dx: Any, dy: Any, cos: Any, sin: Any) -> _Corner:
    u, v = turned(dx, dy, cos, sin)
    is_drawable = _is_drawable(x + u, y + v)
    column, row = np.int32(x + u if is_drawable else 0.0), np.int32(y + v if is_drawable else 0.0)
    return _Corner(is_drawable, shapes.narrow_pixel_of(column), shapes.narrow_pixel_of(row))


@lean_jit(inline=True)
def _differ(box: Array, other: Array) -> bool:
    bits = 0
    for corner in range(4):
        bits |= (box[corner, X] ^ other[corner, X]) | (box[corner, Y] ^ other[corner, Y])
    return bits != 0
