"""`open`: from a path and options to a source."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import (
    FLOAT_DTYPES,
    check_choice,
    check_dtype,
    check_functions,
    check_int,
    check_ints,
    check_number,
    check_switches,
    refuse_given,
)
from headrace.base.errors import warn
from headrace.base.types import Array
from headrace.datasets.classes import label_table
from headrace.datasets.named import find_dataset
from headrace.datasets.splits import SPLITS, splits_among, warn_of_mixed_splits
from headrace.events import options
from headrace.events.datasets import downloads
from headrace.events.datasets.layouts import Listing, find_listing
from headrace.events.datasets.named import DATASETS
from headrace.events.datasets.other_layouts import find_detection, find_spikes, list_recordings
from headrace.events.datasets.splits import SPLIT_RULES, choose_files, choose_split
from headrace.events.datasets.windows import Cut, cut_recordings
from headrace.events.formats.base import Naming
from headrace.events.formats.columns import Hints
from headrace.events.formats.events import LARGEST_SENSOR_SIDE, Sensor
from headrace.events.formats.reading import check_hints, open_decoder
from headrace.events.sample.augmentation import USUAL_DEGREES
from headrace.events.sample.boxes import refuse_moving
from headrace.events.sample.frames import MOST_FRAME_VALUES, check_sensor, declared_sensor
from headrace.events.sample.output import LAYOUTS, FrameOutput
from headrace.events.sample.pipeline import EventPipeline
from headrace.events.sample.raw import RawRecordings
from headrace.events.sample.raw_parts import RawSpikes, RawWindows, own_sensor
from headrace.events.sample.slicing import Slicing
from headrace.events.source import EventSource
from headrace.events.transforms.base import as_transforms, sensor_after
from headrace.io import paths

_DEFAULT_TIME_BINS = 10
_DEFAULT_SIZE = 48
_DETECTION_WINDOW = 50_000
_ANY_SENSOR = Sensor(LARGEST_SENSOR_SIDE, LARGEST_SENSOR_SIDE)


def open(
    path: paths.Paths,
    *,
    dataset: str,
    split: str | Sequence[str] = "train",
    n_time_bins: int | None = _DEFAULT_TIME_BINS,
    size: int | tuple[int, int] | None = _DEFAULT_SIZE,
    augment: bool | Sequence[str] | None = None,
    time_window: float | None = None,
    n_event_bins: int | None = None,
    event_count: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: int | None = None,
    end_time: int | None = None,
    lossless: bool = False,
    representation: str = "frames",
    resize: str = "bilinear",
    sensor_size: tuple[int, int] | None = None,
    chip: str | None = None,
    columns: str | None = None,
    time_unit: str | None = None,
    split_ratio: float | None = None,
    split_rule: str = "share",
    event_transform: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    frame_transform: Callable[[Array], Any] | None = None,
    label_transform: Callable[[int], Any] | None = None,
    dtype: npt.DTypeLike = "float32",
    layout: str = "TCHW",
    time_first: bool = False,
    download: bool = False,
    sample_window: int | None = None,
    sample_step: int | None = None,
    sequence: int | None = None,
    min_box_diagonal: float = 0,
    tau: float | None = None,
    voxel_rule: str = "tonic",
    crop_padding: int | None = None,
    max_angle: float = USUAL_DEGREES,
) -> EventSource:
    """Open event-camera recordings where they lie.

    The fields are `frames` (time, 2, height, width), counts with channel 0 for OFF, and `label`
    (int64). `source.classes` names the labels. Windows add `recording` (text) and `time` (int64,
    their end). Detection has `boxes` (n, 4) and `box_labels` (n,) in place of `label`.

    Args: Choosing the recordings
        path: A folder with the data set in its official, tonic or SpikingJelly layout. For
            recordings: a file, a folder, a glob or a list.
        dataset: nmnist, ncaltech101, ncars, cifar10dvs or dvsgesture; gen1 or 1mpx for detection;
            shd or ssc for spiking audio; folder for your own recordings with a folder for each
            class, or recordings for those without labels.
        split: train, val, test, all, or a list of files.
        split_ratio: For data without splits of its own: the share of each class that trains. By
            default 0.9 for the public data sets, and everything for a folder.
        split_rule: Which files those are: share, spikingjelly or tebn.
        download: Fetch the data set if the split has no files below the path.

    Args: Reading the files
        sensor_size: (width, height): a fixed canvas for recordings that differ in size.
        chip: dvs128 or davis, in place of what an AEDAT 2.0 header says.
        columns: The order of the columns in tables that do not name them, such as txyp.
        time_unit: s, ms, us or ns: that of the times in text, NumPy and HDF5 files.

    Args: Cutting long recordings into samples
        sample_window: Cut recordings into samples of this many microseconds. For detection, how
            much comes before each labelled time: 50,000 by default.
        sample_step: Microseconds from one window's start to the next. By default, sample_window.
        sequence: Give frames a leading axis of this many adjoining windows, up to the sample's end.
        min_box_diagonal: Drop the boxes whose stored diagonal has fewer pixels.

    Args: Slicing a sample into frames
        n_time_bins: Frames of equal duration. Any of the other three modes replaces the default.
        time_window: Frames of this many microseconds. Their number varies, so batches are padded.
        n_event_bins: This many frames with equal numbers of events.
        event_count: Frames of this many events. Their number varies, so batches are padded.
        overlap: Between frames: a fraction for the two modes with bins, or else in the mode's unit.
        include_incomplete: With time_window or event_count, add a last, shorter frame.
        start_time: With time_window, replaces the first event's time.
        end_time: With time_window, replaces the last event's time.
        lossless: SpikingJelly's slicing: the last frame runs to the last event.

    Args: What a frame holds
        representation: frames, voxels (n_time_bins signed bins in one channel), surfaces, or events
            (the field `events`: int64 rows of t, x, y, p).
        tau: The microseconds in which a surface decays to 1 / e.
        voxel_rule: tonic, which drops the weight beyond the last bin, or e2vid, which keeps it.
        size: A frame's size: one number, or (height, width). None keeps the sensor's.
        resize: bilinear, with corners aligned and no antialiasing; or count, which counts each
            event at the pixel that it falls in, so that none is lost.

    Args: Augmentation and transforms
        augment: Whether to augment, or a list from crop, flip and rotate. By default the training
            split of a public data set gets its usual steps.
        crop_padding: The pixels that crop pads each side with. By default, a twelfth of the size.
        max_angle: The most degrees by which rotate turns, either way.
        event_transform: Event transforms or functions of events, applied in turn before counting.
        frame_transform: A function of float32 (time, channels, height, width), after augmentation.
        label_transform: A function of a label. It is called once for each class.

    Args: The delivered arrays
        dtype: That of the frames: float32, float16, bfloat16, or uint8, which rounds and saturates,
            so that a negative voxel becomes 0.
        layout: The order of a sample's axes: TCHW, THWC or CTHW. The last two cost an extra copy.
        time_first: Give batches the shape (time, batch, ...).

    Examples:
        >>> digits = hr.events.open(hr.sample_data("events/nmnist"), dataset="nmnist")
        >>> len(digits), digits[0]["frames"].shape
        (300, (10, 2, 48, 48))
    """
    facts = DATASETS[check_choice("dataset", dataset, DATASETS)]
    check_choice("representation", representation, ("frames", "voxels", "surfaces", "events"))
    check_choice("resize", resize, ("bilinear", "count"))
    hints = check_hints(chip, columns, time_unit)
    other_mode = (time_window, n_event_bins, event_count) != (None, None, None)
    slicing = Slicing(
        n_time_bins=None if other_mode and n_time_bins == _DEFAULT_TIME_BINS else n_time_bins,
        time_window=time_window,
        n_event_bins=n_event_bins,
        event_count=event_count,
        overlap=overlap,
        include_incomplete=include_incomplete,
        start_time=start_time,
        end_time=end_time,
        lossless=lossless,
    )
    options.check_representation(representation, slicing, tau, voxel_rule)
    if sample_window is None and facts.task == "boxes":
        sample_window = _DETECTION_WINDOW
    transforms = as_transforms(event_transform)
    window, step, sequence = options.check_windows(
        facts, sample_window, sample_step, sequence, slicing, representation, transforms
    )
    min_box_diagonal = check_number("min_box_diagonal", min_box_diagonal, 0)
    if facts.task != "boxes":
        refuse_given("without boxes", min_box_diagonal=min_box_diagonal or None)
    if facts.task in ("boxes", "none"):
        refuse_given("without the field label", label_transform=label_transform)
    check_functions(frame_transform=frame_transform, label_transform=label_transform)
    check_switches(time_first=time_first, download=download)
    if representation == "events" and (augment or frame_transform):
        raise ValueError("augment and frame_transform act on frames. Use event_transform.")
    if check_choice("layout", layout, LAYOUTS)[0] != "T" and time_first:
        raise ValueError(f"time_first needs a layout that starts with T; got {layout!r}.")
    trains = isinstance(split, str) and split == "train" and representation != "events"
    augmentation = options.check_augmentation(facts, augment, trains, crop_padding, max_angle)
    frames_dtype = check_dtype(dtype, (*FLOAT_DTYPES, "uint8"))
    output = FrameOutput(augmentation, frame_transform, frames_dtype, layout, bool(time_first))
    frame_size = None if size is None else check_ints("size", size, 2, 1)
    sensor = None if sensor_size is None else Sensor(*check_sensor(sensor_size)[:2])
    if facts.task == "audio":
        if frame_size not in (None, (_DEFAULT_SIZE,) * 2, (1, 700)):
            raise ValueError("Spiking audio is never resized. Leave size out.")
        frame_size, sensor = None, Sensor(*(sensor or facts.sensor_size or ()))._replace(channels=1)
    elif facts.task == "boxes" and representation == "events":
        frame_size = None
    needs_canvas = frame_size is None and representation != "events"
    if sensor is None and facts.sensor_size and (needs_canvas or not facts.own_size):
        sensor = Sensor(*facts.sensor_size)
    if sensor and window and facts.task == "boxes":
        refuse_moving(transforms, sensor, window)

    found = _find_split(path, dataset, split, split_ratio, split_rule, download)
    hints = hints._replace(chip="dvs128") if dataset == "cifar10dvs" else hints
    windows = None
    cuts: list[Cut] = []
    if window:
        found, windows, cuts = cut_recordings(found, hints, window * (sequence or 1), window, step)
    if sensor is None and needs_canvas and cuts:
        sensor = Sensor(*np.max([own_sensor(cut, dataset) for cut in cuts], axis=0).tolist())
    elif sensor is None and needs_canvas:
        sensor = _sensor_of_file(found.recordings[0].path, hints)
    final = sensor_after(sensor or _ANY_SENSOR, transforms)
    height, width = frame_size or (final.height, final.width)
    pipeline = EventPipeline(
        dataset=dataset,
        sensor=sensor,
        chip=hints.chip,
        transforms=transforms,
        representation=representation,
        slicing=slicing,
        size=(height, width),
        resize=resize,
        columns=columns,
        time_unit=time_unit,
        tau=None if tau is None else float(tau),
        voxel_rule=voxel_rule,
        sample_window=window,
        sequence=sequence,
    )
    if representation != "events":
        values = (pipeline.frame_count or 1) * final.channels * height * width
        check_int("The number of values in a sample", values, high=MOST_FRAME_VALUES)
    channels = 1 if representation == "voxels" else final.channels
    targets = label_table(found.classes, label_transform)
    raw: RawRecordings
    if windows is not None:
        as_bytes = frames_dtype == np.uint8 and frame_transform is None
        raw = RawWindows(
            found.recordings, pipeline, channels, windows, cuts, min_box_diagonal, as_bytes
        )
    else:
        kind = RawSpikes if facts.task == "audio" else RawRecordings
        raw = kind(found.recordings, pipeline, channels)
    return EventSource(raw, found, pipeline, channels, output, targets, windows)


def _find_split(
    path: Any, dataset: str, split: Any, ratio: float | None, rule: str, download: bool
) -> Listing:
    """The listing with just the split's samples, fetched first if need be and asked for."""
    if ratio is not None:
        check_number("split_ratio", ratio, 0, 1)
    check_choice("split_rule", rule, SPLIT_RULES)
    is_list = isinstance(split, list | tuple)
    if not is_list:
        check_choice("split", split, (*SPLITS, "all"))
    elif not split or not all(isinstance(name, str | os.PathLike) for name in split):
        raise ValueError(f"As a list, split takes one or more file names; got {split!r}.")
    which = "" if is_list else f" for the split {split!r}"
    task = DATASETS[dataset].task
    if download and task != "classes":
        raise ValueError(f"download does not fetch dataset={dataset!r}. Get its files yourself.")
    if task == "none":
        found = list_recordings(path)
        if not is_list and split != "all" and isinstance(path, str | os.PathLike):
            names = (recording.path[len(found.folder) :] for recording in found.recordings)
            warn_of_mixed_splits(splits_among(names), found.folder)
    else:
        root = paths.resolve(path)
        find = {"classes": find_listing, "boxes": find_detection, "audio": find_spikes}[task]
        found = find_dataset(
            lambda: find(root, dataset, "all" if is_list else split),
            root,
            downloads.ARCHIVES.get(dataset, ()),
            fetch=download,
            expected=f"No recordings{which} were found. Expected files such as "
            f"{DATASETS[dataset].example}.",
        )
    if found.left_out and not is_list:
        place = "lie in no class's folder, or " if task == "classes" else ""
        warn(
            f"{len(found.left_out):,} file(s) were left out, such as {found.left_out[0]}: they "
            f"{place}are in no format that this data set is read from. "
            "hr.events.read(file) says why it cannot read one.",
            found.folder,
        )
    if is_list:
        return dataclasses.replace(found, recordings=choose_files(found, split))
    return dataclasses.replace(found, recordings=choose_split(found, dataset, split, ratio, rule))


def _sensor_of_file(path: str, hints: Hints) -> Sensor:
    sensor_size = open_decoder(path, hints).sensor_size
    if sensor_size is None:
        raise ValueError(f"With size=None, give sensor_size: {path} does not state its own.")
    with Naming(path):
        return declared_sensor(sensor_size)
