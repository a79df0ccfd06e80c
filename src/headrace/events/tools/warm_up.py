"""Small files of each format, whose reading compiles the kernels for `headrace compile`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from headrace.base.types import Array
from headrace.core.source import Source
from headrace.events import generate, opening
from headrace.events.tools import encode

_SENSOR = (34, 34)
_PUBLIC = ("nmnist", "ncaltech101", "ncars", "cifar10dvs", "dvsgesture")
# Enough that a recording is read in pieces, and not whole.
_MANY_EVENTS = 1 << 18


def _evt21(events: Array) -> bytes:
    """EVT 2's words, each above a mask that marks one pixel."""
    events = events.copy()
    events["x"] = 0
    words = np.frombuffer(encode.evt2(events, _SENSOR).partition(b"% end\n")[2], "<u4")
    return b"% evt 2.1\n% end\n" + bytes(words.astype("<u8") << 32 | 1)


_ENCODERS: list[tuple[str, Callable[[Array], bytes]]] = [
    ("bin", encode.atis),
    ("dat", encode.dat),
    ("raw", functools.partial(encode.evt2, sensor_size=_SENSOR)),
    ("raw", functools.partial(encode.evt3, sensor_size=_SENSOR)),
    ("raw", _evt21),
    ("aedat", encode.aedat_2),
    ("aedat", functools.partial(encode.aedat_2, chip="davis")),
    ("aedat", encode.aedat_3),
    ("aedat4", functools.partial(encode.aedat_4, sensor_size=_SENSOR, compression="none")),
    ("npy", encode.npy),
    ("npz", encode.npz),
]


def _public(folder: Path) -> Iterator[Source]:
    for dataset in _PUBLIC:
        root = generate.write_dataset(folder / dataset, dataset, events=200, classes=2)
        for augment in (None, False):
            yield opening.open(root, dataset=dataset, augment=augment)


def _recordings(folder: Path) -> Iterator[Source]:
    rng = np.random.default_rng(0)
    recordings = [generate.recording(rng, 0, n, _SENSOR, 10**6) for n in (200, _MANY_EVENTS)]
    for number, (suffix, encoder) in enumerate(_ENCODERS):
        (own := folder / str(number) / "class").mkdir(parents=True)
        for events in recordings:
            (own / f"{len(events)}.{suffix}").write_bytes(encoder(events))
        yield opening.open(own.parent, dataset="folder", split="all")


def _detection(folder: Path) -> Iterator[Source]:
    generate.write_detection(folder, events=2000)
    for size, dtype in itertools.product((None, 48), ("float32", "uint8")):
        yield opening.open(folder, dataset="gen1", size=size, dtype=dtype)
    yield opening.open(folder, dataset="gen1", representation="voxels")
    yield opening.open(folder, dataset="gen1", representation="surfaces", tau=10_000)


def _audio(folder: Path) -> Iterator[Source]:
    yield opening.open(generate.write_spikes(folder, samples=4, events=200), dataset="shd")


def _zstandard(folder: Path) -> Iterator[Source]:
    events = generate.recording(np.random.default_rng(0), 0, 200, _SENSOR, 10**6)
    (folder / "class").mkdir()
    packed = encode.aedat_4(events, sensor_size=_SENSOR, compression="zstd")
    (folder / "class" / "a.aedat4").write_bytes(packed)
    yield opening.open(folder, dataset="folder", split="all")


FORMATS = {
    "the public data sets'": _public,
    "single recordings'": _recordings,
    "AEDAT 4's Zstandard": _zstandard,
    "detection": _detection,
    "spiking audio": _audio,
}
