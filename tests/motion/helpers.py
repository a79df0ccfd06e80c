import numpy as np

from headrace.motion import shapes


def blank_canvas(height, width):
    """A strided view, as the rasteriser passes, so that no other signature is compiled."""
    return np.zeros((height, width + 1), np.uint32)[:, :width]


def draw_segment(canvas, x0, y0, x1, y1, subpixel):
    draw = shapes.draw_subpixel_segment if subpixel else shapes.draw_segment
    draw(canvas, x0, y0, x1, y1, shapes.KEEP_ALL, np.uint32(255))
