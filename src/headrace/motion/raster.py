"""The 25-channel picture of a scene, as one of its agents sees it.

It is drawn on a canvas of one word a pixel, small enough for the processor's cache: a bit for
each box channel, and a colour number for the roads. `paint` then writes the channels out once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.jit import lean_jit
from headrace.core.request import Context
from headrace.core.types import Array
from headrace.motion import scene, shapes
from headrace.motion.geometry import turned
from headrace.motion.options import Options
from headrace.motion.paint import COLOUR_SHIFT, GROUP_PIXELS, Painter, collect_marks
from headrace.motion.scene import AGENTS, HISTORY_STEPS, NOW, Scene, X, Y
from headrace.motion.shapes import Canvas
from headrace.motion.stamps import Stamps, new_stamps, stamp_box
from headrace.ops.words import unsigned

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
# For the rounding of a box's corners.
_MARGIN_PIXELS = 2
# About 4 ms of work. More would push the scenes out of the processor's cache.
_SAMPLES_AT_ONCE = 24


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
        self._is_transposed = options.layout == "CWH"
        self._idle_stamps: list[Stamps] = []
        self._steps = (self._size[0], 1) if self._is_transposed else (1, self._size[1])
        colours = np.array(_COLOURS)
        if "driveways" in options.fixes:
            colours[_FIRST_ROAD_COLOUR + scene.DRIVEWAY] = _DRIVEWAY_BLUE
        self._painter = Painter(colours, options.dtype, interleaved=options.layout == "HWC")

    def draw(self, scenes: Sequence[Scene], rows: Array, out: Array, context: Context) -> None:
        """Fill `out[i]` with `scenes[i]` around the agent in its row `rows[i]`."""
        for start in range(0, len(rows), _SAMPLES_AT_ONCE):
            some = slice(start, start + _SAMPLES_AT_ONCE)
            self._draw(scenes[some], rows[some], out[some], context)

    def _draw(self, scenes: Sequence[Scene], rows: Array, out: Array, context: Context) -> None:
        height, width = self._size
        words = np.zeros(height * width + -(height * width) % GROUP_PIXELS, np.uint32)
        canvas = Canvas(words, width, height, *self._steps)
        marks = context.scratch((len(rows) * height * width, 2), np.uint32)
        edges = np.zeros(len(rows) + 1, np.int64)
        with context.stage("draw"):
            stamps = self._take_stamps()
            work = _new_work(max(one.roads.points.shape[1] for one in scenes), stamps)
            _draw_batch(canvas, self._view, _gather(scenes, rows), work, marks, edges)
            self._idle_stamps.append(stamps)
        with context.stage("paint"):
            self._painter.paint(marks, edges, out)

    def _take_stamps(self) -> Stamps:
        """A set that no other thread is using."""
        try:
            return self._idle_stamps.pop()
        except IndexError:
            return new_stamps(self._is_transposed)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_stamps": []}


class _Work(NamedTuple):
    """Scratch memory for one sample at a time."""

    points: Array
    plan: Array
    box: Array
    pending_box: Array
    stamps: Stamps


def _new_work(points: int, stamps: Stamps) -> _Work:
    box, pending_box = np.empty((2, 4, 2), np.int64)
    per_point = np.empty((5, points), np.int32)
    return _Work(per_point[:2], per_point[2:], box, pending_box, stamps)


class _Batch(NamedTuple):
    """Several samples and their scenes, in a form that one kernel call can take.

    Attributes:
        owners, rows: int64 (samples,): each target's scene, and its row there.
        cos, sin: float32 (samples,), of each target's yaw.
        box_cos, box_sin: float32 (samples, 128, 11), of its yaw minus each agent's at each step.
        history, ids: The scenes' own, stacked.
        points, lines: The scenes' own, end to end. The points are flattened.
        edges: int64 (scenes + 1, 2): where each scene's points and lines start.
    """

    owners: Array
    rows: Array
    cos: Array
    sin: Array
    box_cos: Array
    box_sin: Array
    history: Array
    ids: Array
    points: Array
    lines: Array
    edges: Array


def _gather(scenes: Sequence[Scene], rows: Array) -> _Batch:
    distinct = list({id(one): one for one in scenes}.values())
    numbers = {id(one): number for number, one in enumerate(distinct)}
    owners = np.array([numbers[id(one)] for one in scenes])
    history = _joined([one.history for one in distinct]).reshape(-1, *scenes[0].history.shape)
    roads = [one.roads for one in distinct]
    yaws = history[owners, scene.YAW, rows, NOW]
    # NumPy's float32 cosine is MotionCNN's; the C library's can differ in the last bit.
    with np.errstate(all="ignore"):
        angles = yaws[:, None, None] - history[owners, scene.YAW]
        return _Batch(
            owners=owners,
            rows=rows.astype(np.int64),
            cos=np.cos(yaws),
            sin=np.sin(yaws),
            box_cos=np.cos(angles),
            box_sin=np.sin(angles),
            history=history,
            ids=np.array([one.ids for one in distinct]),
            points=_joined([one.points for one in roads]),
            lines=_joined([one.lines for one in roads]).reshape(-1, scene.LINE_COLUMNS),
            edges=np.cumsum([(0, 0), *((one.points.size, len(one.lines)) for one in roads)], 0),
        )


def _joined(arrays: list[Any]) -> Array:
    """Flat and end to end. Unlike `np.concatenate`, this does not give up the GIL for each."""
    return np.frombuffer(b"".join(arrays), arrays[0].dtype)


@lean_jit
def _draw_batch(
    canvas: Canvas, view: _View, batch: _Batch, work: _Work, marks: Array, mark_edges: Array
) -> None:
    for sample in range(len(batch.rows)):
        owner, row = batch.owners[sample], batch.rows[sample]
        history, first, stop = batch.history[owner], batch.edges[owner], batch.edges[owner + 1]
        x, y = _scaled(view, history[X, row, NOW]), _scaled(view, history[Y, row, NOW])
        pose = (x, y, batch.cos[sample], batch.sin[sample])
        points, lines = batch.points[first[0] : stop[0]], batch.lines[first[1] : stop[1]]
        xs, ys = work.points[X][: len(points) // 2], work.points[Y][: len(points) // 2]
        _project_points(view, pose, points, xs, ys)
        _draw_roads(canvas, view, lines, xs, ys, work.plan)
        _draw_agents(canvas, view, pose, batch, sample, work)
        done = mark_edges[sample]
        mark_edges[sample + 1] = done + collect_marks(canvas.words, marks[done:])


@lean_jit(inline=True)
def _scaled(view: _View, metres: Any) -> Any:
    return metres * _FIRST_SCALE * view.scale


@lean_jit(inline=True)
def _projected(view: _View, pose: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """A world position on the canvas, as float64 in 1/512 pixel."""
    u, v = turned(_scaled(view, x) - pose[0], _scaled(view, y) - pose[1], pose[2], pose[3])
    return np.float64(u) + view.x, np.float64(v) + view.y


@lean_jit(inline=True)
def _is_drawable(x: float, y: float) -> Any:
    """False for NaN too."""
    return (abs(x) <= _FARTHEST) & (abs(y) <= _FARTHEST)


@lean_jit(inline=True)
def _road_mark(road_type: int, light_bits: int) -> Any:
    colour = _FIRST_ROAD_COLOUR + road_type
    colour = _GREEN if light_bits & _GREEN_STATES else colour
    colour = _YELLOW if light_bits & _YELLOW_STATES else colour
    colour = _RED if light_bits & _RED_STATES else colour
    return np.uint32(colour << COLOUR_SHIFT)


@lean_jit
def _project_points(view: _View, pose: Any, points: Array, xs: Array, ys: Array) -> None:
    """`points` is flat: every x, and then every y."""
    count = len(xs)
    for point in range(count):
        x, y = _projected(view, pose, points[point], points[unsigned(count + point)])
        is_drawable = _is_drawable(x, y)
        xs[point] = np.int32(x if is_drawable else shapes.NOWHERE)
        ys[point] = np.int32(y if is_drawable else shapes.NOWHERE)


@lean_jit
def _draw_roads(
    canvas: Canvas, view: _View, lines: Array, xs: Array, ys: Array, plan: Array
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
    canvas: Canvas, view: _View, pose: Any, batch: _Batch, sample: int, work: _Work
) -> None:
    owner, target = batch.owners[sample], batch.rows[sample]
    history, ids = batch.history[owner], batch.ids[owner]
    cos, sin = batch.box_cos[sample], batch.box_sin[sample]
    unit, half = 1 << shapes.FRACTION_BITS, np.float32(0.5)
    for agent in range(AGENTS):
        is_drawn = view.draws_agent_zero if ids[agent] == 0 else ids[agent] > 0 or agent == target
        if not is_drawn:
            continue
        ahead = _scaled(view, history[scene.LENGTH, agent, NOW]) * half
        aside = _scaled(view, history[scene.WIDTH, agent, NOW]) * half
        reach = abs(ahead) + abs(aside) + _MARGIN_PIXELS * unit
        right, bottom = canvas.width * unit + reach, canvas.height * unit + reach
        # An agent that stands still has the same box at several steps, which is drawn once.
        pending = 0
        for step in range(HISTORY_STEPS):
            x, y = _projected(view, pose, history[X, agent, step], history[Y, agent, step])
            is_near = -reach < x < right and -reach < y < bottom
            if not (is_near and history[scene.VALID, agent, step] > 0):
                continue
            if not _find_corners(x, y, ahead, aside, cos[agent, step], sin[agent, step], work.box):
                continue
            if pending and _differ(work.box, work.pending_box):
                stamp_box(canvas, work.pending_box, np.uint32(pending), work.stamps)
                pending = 0
            pending |= 1 << (step if agent == target else HISTORY_STEPS + step)
            for corner in range(4):
                work.pending_box[corner, X] = work.box[corner, X]
                work.pending_box[corner, Y] = work.box[corner, Y]
        if pending:
            stamp_box(canvas, work.pending_box, np.uint32(pending), work.stamps)


@lean_jit(inline=True)
def _find_corners(
    x: float, y: float, ahead: Any, aside: Any, cos: Any, sin: Any, box: Array
) -> bool:
    """Fill `box` with the pixels of its corners, unless one cannot be drawn."""
    for corner in range(4):
        dx, dy = ahead if 1 <= corner <= 2 else -ahead, aside if corner >= 2 else -aside
        u, v = turned(dx, dy, cos, sin)
        if not _is_drawable(x + u, y + v):
            return False
        box[corner, X], box[corner, Y] = shapes.pixel_of(x + u), shapes.pixel_of(y + v)
    return True


@lean_jit(inline=True)
def _differ(box: Array, other: Array) -> bool:
    bits = 0
    for corner in range(4):
        bits |= (box[corner, X] ^ other[corner, X]) | (box[corner, Y] ^ other[corner, Y])
    return bits != 0
