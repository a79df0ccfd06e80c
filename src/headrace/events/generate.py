"""Made-up recordings of moving shapes, written in the data sets' real layouts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from headrace.base.types import Array, PathLike
from headrace.core.source import Source
from headrace.datasets.splits import SPLITS
from headrace.events.datasets.gestures import LAST_TRAINING_USER
from headrace.events.datasets.named import DATASETS
from headrace.events.formats.events import EVENT
from headrace.events.opening import open as open_events
from headrace.events.tools import encode

_NOISE_SHARE = 0.08
_PAUSE_MICROSECONDS = 500_000
_BOX_MICROSECONDS = 100_000
_BOX = np.dtype(
    [
        ("t", "<i8"),
        *((name, "<f4") for name in "xywh"),
        ("class_id", "<u4"),
        ("track_id", "<u4"),
        ("class_confidence", "<f4"),
    ],
    align=True,
)
# A real recording's events, and its duration in microseconds.
_TYPICAL = {
    "nmnist": (4_100, 300_000),
    "ncaltech101": (67_000, 300_000),
    "ncars": (3_000, 100_000),
    "cifar10dvs": (250_000, 1_300_000),
    "dvsgesture": (300_000, 6_000_000),
}


def recording(
    rng: np.random.Generator, label: int, count: int, sensor_size: tuple[int, int], duration: int
) -> Array:
    """`count` events in time order, as `read` gives them, of a shape that circles once.

    The label sets the shape's lobes and proportions. Leading edges are ON and trailing ones OFF.
    """
    times = np.sort(rng.integers(0, duration, count))
    heading = 2 * np.pi * times / duration
    around = rng.uniform(0, 2 * np.pi, count)
    radius = rng.uniform(0.2, 0.24) * (1 + 0.35 * np.cos((2 + label % 4) * around))
    radius += rng.normal(0, 0.012, count)
    stretch = (0.7, 1.0, 1.3)[label // 4 % 3]
    x = 0.5 + 0.07 * np.sin(heading) + radius * np.cos(around) * stretch
    y = 0.5 - 0.07 * np.cos(heading) + radius * np.sin(around) / stretch
    is_noise = rng.random(count) < _NOISE_SHARE
    events = np.empty(count, EVENT)
    events["t"] = times
    events["p"] = np.cos(around - heading) + rng.normal(0, 0.2, count) > 0
    for axis, places, side in zip("xy", (x, y), sensor_size, strict=True):
        events[axis] = np.clip(np.where(is_noise, rng.random(count), places) * side, 0, side - 1)
    return events


def write_dataset(
    root: PathLike,
    dataset: str,
    *,
    layout: str = "official",
    files: int = 2,
    events: int | None = None,
    classes: int | None = None,
    seed: int = 0,
) -> Path:
    """Write one of the five public data sets below `root`, which is returned.

    Args:
        layout: "official", "tonic" or "spikingjelly".
        files: Recordings for each class of each split that has a folder.
        events: In a recording, within a fifth. By default, as many as in a real one.
        classes: Write only this many of the classes.
    """
    facts, rng, root = DATASETS[dataset], np.random.default_rng(seed), Path(root)
    typical, duration = _TYPICAL[dataset]
    labels = range(len(facts.classes[:classes]))

    def make(label: int) -> Array:
        assert facts.sensor_size is not None
        shrink = rng.uniform(0.6, 1, 2) if facts.own_size else 1
        width, height = (np.array(facts.sensor_size) * shrink).astype(int).tolist()
        count = round((events or typical) * rng.uniform(0.8, 1.2))
        return recording(rng, label, count, (width, height), duration)

    for split in ("train", "test") if facts.has_splits else ("",):
        for number in range(files):
            if (dataset, layout) == ("dvsgesture", "official"):
                _write_trial(root / "DvsGesture", split, number, labels, make)
                continue
            for label in labels:
                name, content = _file(dataset, layout, split, label, number, make(label))
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
    return root


def write_detection(
    root: PathLike,
    dataset: str = "gen1",
    *,
    files: int = 1,
    events: int = 20_000,
    duration: int = 1_000_000,
    seed: int = 0,
) -> Path:
    """Write "gen1" or "1mpx" below `root`: `files` for each split, with a box every 100 ms."""
    rng, sensor = np.random.default_rng(seed), DATASETS[dataset].sensor_size
    assert sensor is not None
    boxes = np.zeros((duration - 1) // _BOX_MICROSECONDS, _BOX)
    boxes["t"] = np.arange(1, len(boxes) + 1) * _BOX_MICROSECONDS
    heading = 2 * np.pi * boxes["t"] / duration
    boxes["x"] = (0.27 + 0.07 * np.sin(heading)) * sensor[0]
    boxes["y"] = (0.15 - 0.07 * np.cos(heading)) * sensor[1]
    boxes["w"], boxes["h"], boxes["class_confidence"] = 0.46 * sensor[0], 0.7 * sensor[1], 1
    for split, number in itertools.product(SPLITS, range(files)):
        (folder := Path(root, split)).mkdir(parents=True, exist_ok=True)
        boxes["class_id"] = label = number % 2
        content = encode.dat(recording(rng, label, events, sensor, duration))
        (folder / f"drive{number}_td.dat").write_bytes(content)
        np.save(folder / f"drive{number}_bbox.npy", boxes)
    return Path(root)


def write_spikes(
    root: PathLike, dataset: str = "shd", *, samples: int = 20, events: int = 8000, seed: int = 0
) -> Path:
    """Write "shd" or "ssc" below `root`: `samples` for each split, of about `events` spikes."""
    import h5py

    rng, classes = np.random.default_rng(seed), DATASETS[dataset].classes
    Path(root).mkdir(parents=True, exist_ok=True)
    for split in ("train", "test") if dataset == "shd" else ("train", "valid", "test"):
        with h5py.File(Path(root, f"{dataset}_{split}.h5"), "w") as file:
            times = file.create_dataset("spikes/times", (samples,), h5py.vlen_dtype(np.float16))
            units = file.create_dataset("spikes/units", (samples,), h5py.vlen_dtype(np.uint16))
            file["labels"] = labels = np.arange(samples, dtype=np.uint16) % len(classes)
            file["extra/keys"] = np.array(classes, "S")
            file["extra/speaker"] = np.zeros(samples, np.uint16)
            for row, label in enumerate(labels.tolist()):
                seconds = np.sort(rng.uniform(0, 0.7, round(events * rng.uniform(0.8, 1.2))))
                pitch = 350 + 200 * np.sin(seconds * (3 + label)) + rng.normal(0, 60, len(seconds))
                times[row] = seconds.astype(np.float16)
                units[row] = pitch.clip(0, 699).astype(np.uint16)
    return Path(root)


def demo(folder: Path) -> Source:
    """Write a small data set in DVS-Gesture's official layout, and open it."""
    _sample(folder)
    return open_events(folder, dataset="dvsgesture")


def _file(
    dataset: str, layout: str, split: str, label: int, number: int, events: Array
) -> tuple[str, bytes]:
    """A recording's path below the root, and its bytes."""
    name = DATASETS[dataset].classes[label]
    folder, stem, suffix = {
        "nmnist": (f"{split.title()}/{name}", f"{number + 1:05}", "bin"),
        "ncaltech101": (f"Caltech101/{name}", f"image_{number + 1:04}", "bin"),
        "ncars": (f"n-cars_{split}/{name}", f"obj_{number:06}_td", "dat"),
        "cifar10dvs": (name, f"cifar10_{name}_{number}", "aedat"),
        "dvsgesture": (f"ibmGesture{split.title()}/{_trial(split, number)}", str(label), "npy"),
    }[dataset]
    if layout == "spikingjelly":
        if dataset == "dvsgesture":
            name, stem = str(label), f"{_trial(split, number)}_0"
        return str(Path("events_np", split, name, f"{stem}.npz")), encode.npz(events)
    if layout == "tonic":
        top = "DVSGesture" if dataset == "dvsgesture" else dataset.upper()
        folder = f"{top}/{folder.removeprefix('n-cars_')}"
        if dataset == "cifar10dvs":
            return f"{folder}/{stem}.aedat4", encode.aedat_4(events, (128, 128))
    if dataset == "cifar10dvs":  # The official files lie on their side, with polarity inverted.
        events["x"], events["y"], events["p"] = (
            127 - events["y"],
            127 - events["x"],
            1 - events["p"],
        )
    encoders: dict[str, Callable[[Array], bytes]] = {
        "bin": encode.atis,
        "dat": encode.dat,
        "aedat": encode.aedat_2,
        "npy": encode.npy,
    }
    return f"{folder}/{stem}.{suffix}", encoders[suffix](events)


def _trial(split: str, number: int) -> str:
    user = 1 if split == "train" else LAST_TRAINING_USER + 1
    return f"user{user + number % 6:02}_light{number // 6}"


def _write_trial(
    folder: Path, split: str, number: int, labels: Sequence[int], make: Callable[[int], Array]
) -> None:
    """One long recording of every gesture in turn, its label table, and its line in a list."""
    gestures, rows, start = [], ["class,startTime_usec,endTime_usec"], _PAUSE_MICROSECONDS
    for label in labels:
        gestures.append(make(label))
        gestures[-1]["t"] += start
        end = int(gestures[-1]["t"][-1]) + 1
        rows.append(f"{label + 1},{start},{end}")
        start = end + _PAUSE_MICROSECONDS
    trial = _trial(split, number)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{trial}.aedat").write_bytes(encode.aedat_3(np.concatenate(gestures)))
    (folder / f"{trial}_labels.csv").write_text("\r\n".join(rows) + "\r\n", newline="")
    with (folder / f"trials_to_{split}.txt").open("a" if number else "w") as trials:
        trials.write(f"{trial}.aedat\n")


def _sample(folder: Path) -> None:
    """Event recordings in DVS-Gesture's official layout."""
    write_dataset(folder, "dvsgesture", files=4, events=30_000)


def _sample_nmnist(folder: Path) -> None:
    """30 training and 30 test recordings for each digit, in N-MNIST's layout."""
    write_dataset(folder, "nmnist", files=30)


def _sample_gen1(folder: Path) -> None:
    """Two recordings of one second for each split, with boxes, in Gen1's layout."""
    write_detection(folder, files=2, events=100_000)


def _sample_shd(folder: Path) -> None:
    """20 training and 20 test samples of spiking audio, in SHD's files."""
    write_spikes(folder)


# What `headrace.sample_data` writes, by name.
SAMPLES = {
    "events": _sample,
    "events/nmnist": _sample_nmnist,
    "events/gen1": _sample_gen1,
    "events/shd": _sample_shd,
}
