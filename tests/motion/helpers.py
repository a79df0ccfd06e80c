import numpy as np

from headrace.motion import generate
from headrace.motion.sample import shapes
from headrace.motion.tools import encode

MARK = np.uint32(255)


def _canvas(height, width):
    picture = np.zeros((height, width), np.uint32)
    return picture, shapes.RasterCanvas(picture.reshape(-1), width, height, 1, width)


def polyline_picture(points, subpixel, height=224, width=224):
    """uint8: what the kernels draw for integer (x, y) points in 1/512 pixel."""
    picture, canvas = _canvas(height, width)
    xs, ys = np.array(points, np.int32).T.copy()
    plan = np.empty((3, len(xs)), np.int32)
    shapes.plan_segments(canvas, xs, ys, subpixel, plan)
    shapes.draw_polyline(canvas, xs, ys, subpixel, plan, 0, len(xs), MARK)
    return picture.astype(np.uint8)


def box_picture(corners, height=224, width=224):
    picture, canvas = _canvas(height, width)
    pixels = (np.array(corners, np.int64) + 256) >> 9
    shapes.draw_box(canvas, pixels, MARK, np.empty((4, 4), np.int64))
    return picture.astype(np.uint8)


def small_features(seed=0):
    """A tf.Example's features: 14 agents, of which the first 8 are targets, on one road."""
    return generate.example_features(generate.traffic(seed, roads=1, agents=14), map_size=3500)


def write_examples(path, *records):
    return generate.write_records(path, map(encode.example, records))
