"""Recordings as NumPy and h5py write them, and EVT 2.1 word by word."""

import io
import struct

import h5py
import numpy as np


def evt21(events, legacy=False, header=b"% evt 2.1\n% end\n"):
    words = []
    for t, x, y, p in events.tolist():
        words.append((8 << 28 | t >> 6 & 0xFFFFFFF, 0))
        words.append((p << 28 | (t & 63) << 22 | (x & ~31) << 11 | y, 1 << x % 32))
    return header + b"".join(struct.pack("<II", *(w if legacy else w[::-1])) for w in words)


def text(events):
    lines = (f"{t // 10**6}.{t % 10**6:06} {x} {y} {p}\n" for t, x, y, p in events.tolist())
    return ("128 100\n" + "".join(lines)).encode()


def csv(events):
    rows = np.stack([events[name] for name in "xypt"], axis=1)
    np.savetxt(file := io.BytesIO(), rows, "%d", ",", header="x,y,p,t", comments="")
    return file.getvalue()


def n_imagenet(events):
    types = [("x", "u2"), ("y", "u2"), ("t", "u4"), ("p", "?")]
    np.savez_compressed(file := io.BytesIO(), event_data=events[list("xytp")].astype(types))
    return file.getvalue()


def hdf5(arrays, **storage):
    with h5py.File(file := io.BytesIO(), "w") as root:
        for name, values in arrays.items():
            root.create_dataset(name, data=values, **(storage if np.size(values) > 1 else {}))
    return file.getvalue()


def dsec(events, **storage):
    offset = events["t"][0] if len(events) else 0
    arrays = {f"events/{name}": events[name].astype("u2") for name in "xyp"}
    arrays |= {"events/t": (events["t"] - offset).astype("u4"), "t_offset": offset}
    return hdf5(arrays, **storage)


def mvsec(events):
    rows = np.stack([events["x"], events["y"], events["t"] / 1e6, 2 * events["p"] - 1], axis=1)
    return hdf5({"davis/left/events": rows, "davis/right/events": rows[:0]})


def seconds(events):
    arrays = {f"events/{name}s": events[name] for name in "xyp"}
    return hdf5(arrays | {"events/ts": events["t"] / 1e6}, compression="gzip")
