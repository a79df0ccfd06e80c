"""MotionCNN's samples made the plain way: protobuf's parser, NumPy, and an OpenCV call a shape.

It parses a record once for all its targets, transforms all points at once and draws on contiguous
planes, so it is several times as fast as MotionCNN's own script.
"""

import struct

import cv2
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from isal import igzip

cv2.setNumThreads(1)

SIZE = 224
SHIFT = 9
ORIGIN = np.array([56, 112]) * 512.0
REDS = [1, 13, 26, 39, 51, 64, 77, 89, 102, 115, 128]
REDS += [140, 153, 166, 178, 191, 204, 216, 229, 242, 255]
LIGHTS = [((3, 6), (0, 255, 0)), ((2, 5, 8), (255, 211, 0)), ((1, 4, 7), (255, 0, 0))]
CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], np.float32)


def _example_class():
    """tf.Example's message class, without TensorFlow."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages = {
        "Texts": [("value", many, field.TYPE_BYTES)],
        "Floats": [("value", many, field.TYPE_FLOAT)],
        "Integers": [("value", many, field.TYPE_INT64)],
        "Feature": [
            ("texts", one, "Texts"),
            ("floats", one, "Floats"),
            ("integers", one, "Integers"),
        ],
        "Entry": [("key", one, field.TYPE_STRING), ("value", one, "Feature")],
        "Features": [("entries", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    for message_name, members in messages.items():
        message = file.message_type.add(name=message_name)
        for number, (name, label, kind) in enumerate(members, start=1):
            kind = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=name, number=number, label=label, **kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_class()


def payloads(path):
    """A TFRecord file's records. Checksums are not verified."""
    with (igzip.open if str(path).endswith(".gz") else open)(path, "rb") as file:
        while header := file.read(12):
            yield file.read(struct.unpack("<QI", header)[0])
            file.read(4)


def samples(payload):
    """The sample of each agent that is to be predicted."""
    features = {entry.key: entry.value for entry in Example.FromString(payload).features.entries}

    def get(name):
        if features[name].HasField("floats"):
            return np.array(features[name].floats.value, np.float32)
        return np.array(features[name].integers.value, np.int64)

    def steps(name, *periods):
        return np.hstack([get(f"state/{period}/{name}").reshape(128, -1) for period in periods])

    xy = np.stack([steps(axis, "past", "current") for axis in "xy"], axis=-1)
    yaws, valid = steps("bbox_yaw", "past", "current"), steps("valid", "past", "current")
    sizes = np.stack([get("state/current/length"), get("state/current/width")], axis=-1)
    future = np.stack([steps(axis, "future") for axis in "xy"], axis=-1)
    future_valid, to_predict = steps("valid", "future"), get("state/tracks_to_predict")
    ids, types = get("state/id"), get("state/type")
    points = get("roadgraph_samples/xyz").reshape(-1, 3)[:, :2]
    lines = _polylines(get)
    for target in np.flatnonzero((to_predict != 0) & (valid[:, -1] > 0)):
        shift, yaw = xy[target, -1], yaws[target, -1]

        def project(world, shift=shift, yaw=yaw):
            return (_scaled(world) - _scaled(shift)) @ _turn(yaw) + ORIGIN

        roads = np.full((SIZE, SIZE, 3), 255, np.uint8)
        on_canvas = project(points).astype(np.int32)
        for members, colour in lines:
            cv2.polylines(roads, [on_canvas[members]], False, colour, shift=SHIFT)
        boxes = np.zeros((22, SIZE, SIZE), np.uint8)
        centres = project(xy)
        for agent, step in np.argwhere((valid > 0) & (ids >= 0)[:, None]):
            corners = CORNERS * _scaled(sizes[agent]) / 2 @ _turn(yaw - yaws[agent, step])
            corners = (corners + centres[agent, step]).astype(np.int32)
            cv2.fillPoly(boxes[step + 11 * (agent != target)], [corners], 255, shift=SHIFT)
        yield {
            "raster": cv2.merge([roads, *boxes]),
            "object_id": ids[target],
            "yaw": yaw,
            "shift": shift[None],
            "self_type": types[[target]],
            "scenario_id": features["scenario/id"].texts.value[0].decode(),
            "_gt_marginal": future[target],
            "gt_marginal": (future[target] - shift) @ _turn(yaw),
            "future_val_marginal": future_valid[target],
            "gt_joint": future[to_predict > 0],
            "future_val_joint": future_valid[to_predict > 0],
        }


def _polylines(get):
    ids, types, valid = (get(f"roadgraph_samples/{name}") for name in ("id", "type", "valid"))
    lanes, states, lit = (get(f"traffic_light_state/current/{n}") for n in ("id", "state", "valid"))
    colours = {}
    for group, colour in LIGHTS:
        colours |= dict.fromkeys(lanes[np.isin(states, group) & (lit > 0)].tolist(), colour)
    lines = []
    for road in np.unique(ids[(valid > 0) & (ids >= 0)]).tolist():
        members = np.flatnonzero((ids == road) & (valid > 0))
        lines.append((members, colours.get(road, (REDS[types[members[0]]], 0, 0))))
    return lines


def _scaled(metres):
    return metres * 3 * SIZE


def _turn(yaw):
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin], [sin, cos]])
