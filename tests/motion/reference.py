"""The drawing rules and the vector table in plain Python, for the kernels to be compared with."""

import itertools
import math

import numpy as np

REDS = [1, 13, 26, 39, 51, 64, 77, 89, 102, 115, 128]
REDS += [140, 153, 166, 178, 191, 204, 216, 229, 242, 255]
LIGHTS = [((3, 6), (0, 255, 0)), ((2, 5, 8), (255, 211, 0)), ((1, 4, 7), (255, 0, 0))]


def divide(numerator, denominator):
    return abs(numerator) // abs(denominator) * (1 if (numerator < 0) == (denominator < 0) else -1)


def clip(first, second, limits):
    ends = [list(first), list(second)]
    for axis in (1, 0):
        if any(max(c) < 0 or min(c) > limit for *c, limit in zip(*ends, limits, strict=True)):
            return False, ends
        for end in ends:
            if move := min(max(end[axis], 0), limits[axis]) - end[axis]:
                other, own = (ends[1][a] - ends[0][a] for a in (1 - axis, axis))
                end[1 - axis] += int(float(move) * other / own)
                end[axis] += move
    return True, ends


def pixel(point):
    return [(int(value) + 256) >> 9 for value in point]


def segment(picture, first, second, colour):
    limits = picture.shape[1] - 1, picture.shape[0] - 1
    visible, ends = clip(pixel(first), pixel(second), limits)
    if visible:
        (x, y), (far_x, far_y) = sorted(ends)
        short, long = sorted([far_x - x, abs(far_y - y)])
        for k in range(long + 1):
            side = (2 * short * k + long - 1) // (2 * long) if long else 0
            across, down = (k, side) if far_x - x == long else (side, k)
            picture[y + down * np.sign(far_y - y), x + across] = colour
    return ends


def subpixel_segment(picture, first, second, colour):
    height, width = picture.shape[:2]
    ends = [[int(value) * 128 for value in end] for end in (first, second)]
    visible, ends = clip(*ends, (width * 65536 - 1, height * 65536 - 1))
    if visible:
        axis = int(abs(ends[1][0] - ends[0][0]) <= abs(ends[1][1] - ends[0][1]))
        start, stop = np.array(sorted(ends, key=lambda end: end[axis]))
        long, step = int(stop[axis] - start[axis]), np.array([65536, 65536])
        step[1 - axis] = divide(int(stop[1 - axis] - start[1 - axis]) * 65536, long | 1)
        for position in [*(start + k * step for k in range((long >> 16) + 1)), stop]:
            x, y = (position + 32768) >> 16
            if 0 <= x < width and 0 <= y < height:
                picture[y, x] = colour


def box(picture, corners):
    crossings = [[] for _ in picture]
    for first, second in itertools.pairwise([*corners, corners[0]]):
        ends = segment(picture, first, second, 255)
        rows = pixel(first)[1], pixel(second)[1]
        if ends[0][1] == ends[1][1]:
            ends[0][1], ends[1][1] = rows
        for y in range(max(min(rows), 0), min(max(rows), len(picture))):
            slope = divide((ends[1][0] - ends[0][0]) * 65536, ends[1][1] - ends[0][1])
            column, row = ends[rows[1] < rows[0]]
            crossings[y].append(column * 65536 + (y - row) * slope)
    for y, found in enumerate(map(sorted, crossings)):
        for left, right in zip(found[::2], found[1::2], strict=True):
            picture[y, max(-(-left // 65536), 0) : max(right // 65536 + 1, 0)] = 255


def turn(points, yaw):
    """In float32, with the second product added unrounded."""
    dx, dy = np.moveaxis(np.asarray(points, np.float32), -1, 0)
    cos, sin, exact = np.cos(yaw), np.sin(yaw), dy.astype(np.float64)
    return np.stack([dx * cos + exact * sin, -dx * sin + exact * cos], -1).astype(np.float32)


def history(features, name):
    steps = np.hstack([features[f"state/{period}/{name}"] for period in ("past", "current")])
    return steps.astype(np.float32)


def polylines(features):
    ids, types, valid = (features[f"roadgraph_samples/{n}"] for n in ("id", "type", "valid"))
    for road in np.unique(ids[valid > 0]):
        members = (ids == road) & (valid > 0)
        yield road, types[members][0], features["roadgraph_samples/xyz"][members, :2].astype("f4")


def raster(features, target, size=(224, 224), pixels_per_metre=1.3125, at=(112, 56), line=segment):
    xy = np.stack([history(features, "x"), history(features, "y")], -1)
    yaws, scale = history(features, "bbox_yaw"), np.float32(pixels_per_metre * 512 / 3)

    def project(world):
        offsets = world * 3 * scale - xy[target, 10] * 3 * scale
        return turn(offsets, yaws[target, 10]) + np.array(at[::-1]) * 512.0

    def is_drawable(points):
        return (np.abs(points) < 2**31).all()

    out = np.zeros((*size, 25), np.uint8)
    out[..., :3] = 255
    lights = [features[f"traffic_light_state/current/{n}"] for n in ("id", "state", "valid")]
    for road, kind, points in polylines(features):
        colour, states = (REDS[kind], 0, 0), lights[1][(lights[0] == road) & (lights[2] > 0)]
        for group, light_colour in LIGHTS:
            colour = light_colour if set(states) & set(group) else colour
        for ends in itertools.pairwise(project(points)):
            if road >= 0 and is_drawable(ends):
                line(out[..., :3], *ends, colour)
    sizes = np.stack([history(features, "length"), history(features, "width")], -1)[:, 10]
    for agent, step in np.argwhere(history(features, "valid") > 0):
        outline = np.float32([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (sizes[agent] * 3 * scale / 2)
        corners = turn(outline, yaws[target, 10] - yaws[agent, step]) + project(xy[agent, step])
        if (agent == target or features["state/id"][agent] >= 0) and is_drawable(corners):
            box(out[..., 3 + step + 11 * (agent != target)], corners)
    return out


def vectors(features, target):
    """float64 (rows, 48)."""
    x, y, yaw, heading, speed, length, width, valid = (
        history(features, name)
        for name in ("x", "y", "bbox_yaw", "vel_yaw", "speed", "length", "width", "valid")
    )
    shift, own_yaw, rows = np.array([x[target, 10], y[target, 10]]), yaw[target, 10], []
    agents = np.flatnonzero(valid.any(axis=1))
    for group, agent in enumerate(agents):
        for step in np.flatnonzero(valid[agent]):
            row = np.zeros(48)
            row[:2] = turn([x[agent, step], y[agent, step]] - shift, own_yaw)
            row[2:5] = (
                speed[agent, step],
                heading[agent, step] - own_yaw,
                yaw[agent, step] - own_yaw,
            )
            row[5:7] = length[agent, 10], width[agent, 10]
            row[7 + int(features["state/type"][agent])] = 1
            row[43:46] = step, group, agent == target
            row[46:] = features["state/tracks_to_predict"][agent], features["state/id"][agent]
            rows.append(row)
    cos, sin = math.cos(own_yaw), math.sin(own_yaw)
    for group, (_, kind, points) in enumerate(polylines(features), start=len(agents)):
        for point in sorted({*range(0, len(points), 3), len(points) - 1}):
            row = np.zeros(48)
            row[:2] = (points[point].astype(float) - shift) @ [[cos, -sin], [sin, cos]]
            row[13 + kind], row[44] = 1, group
            rows.append(row)
    return np.array(rows)
