"""Checks of the options of `open` that depend on each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.base.checks import check_choice, check_int, check_names, check_number, refuse_given
from headrace.events.datasets.named import EventDataset
from headrace.events.datasets.windows import LATEST_TIME
from headrace.events.formats.events import LARGEST_SENSOR_SIDE
from headrace.events.sample.augmentation import STEPS, FrameAugmentation
from headrace.events.sample.frames import VOXEL_RULES
from headrace.events.sample.slicing import Slicing
from headrace.events.transforms.base import EventTransform
from headrace.events.transforms.fixed import Downsample


def check_representation(name: str, slicing: Slicing, tau: float | None, voxel_rule: str) -> None:
    """Accept the options that go with a representation."""
    if check_choice("voxel_rule", voxel_rule, VOXEL_RULES) != "tonic" and name != "voxels":
        refuse_given("without representation='voxels'", voxel_rule=voxel_rule)
    if name == "surfaces":
        if tau is None or check_number("tau", tau) <= 0:
            raise ValueError(f"Surfaces need tau, in microseconds above zero; got {tau}.")
        if slicing.n_event_bins or slicing.event_count:
            raise ValueError("Surfaces are sliced by time_window or n_time_bins.")
        return
    refuse_given("without representation='surfaces'", tau=tau)
    if name != "frames" and (slicing.n_time_bins is None or slicing.overlap):
        raise ValueError(f"representation={name!r} takes no slicing but n_time_bins.")


def check_windows(
    facts: EventDataset,
    window: int | None,
    step: int | None,
    sequence: int | None,
    slicing: Slicing,
    representation: str,
    transforms: Sequence[EventTransform],
) -> tuple[int | None, int, int | None]:
    """Accept `sample_window`, `sample_step` and `sequence`. Without windows, the step is 0."""
    if facts.task == "audio":
        refuse_given("on spiking audio", sample_window=window)
    if window is None:
        refuse_given("without sample_window", sample_step=step, sequence=sequence)
        return None, 0, None
    window = check_int("sample_window", window, 1, LATEST_TIME)
    if facts.task == "boxes":
        refuse_given("where labelled times give the samples", sample_step=step)
    refuse_given("with sample_window", start_time=slicing.start_time, end_time=slicing.end_time)
    if slicing.n_time_bins and slicing.overlap:
        raise ValueError("Time bins divide a window with no overlap. Use time_window for that.")
    if sequence is not None:
        sequence = check_int("sequence", sequence, 1, LATEST_TIME // window)
        if representation == "events" or slicing.n_event_bins or slicing.event_count:
            raise ValueError("sequence needs frames that are sliced by n_time_bins or time_window.")
    rescales = any(isinstance(each, Downsample) and each.time_factor != 1 for each in transforms)
    if rescales and representation != "events":
        raise ValueError("A window keeps its clock. Leave Downsample's time_factor out.")
    step = window if step is None else check_int("sample_step", step, 1, LATEST_TIME)
    return window, step, sequence


def check_augmentation(
    facts: EventDataset, augment: Any, trains: bool, crop_padding: int | None, max_angle: float
) -> FrameAugmentation:
    """Accept `augment` and its options. `trains` says whether the usual steps are the default."""
    if augment is None:
        steps = facts.augment if trains else ()
    elif isinstance(augment, bool | np.bool_):
        possible = ("crop", "flip") if facts.task == "boxes" else STEPS
        steps = (facts.augment or possible) if augment else ()
    else:
        steps = check_names("augment", augment, STEPS)
    if steps and facts.task == "audio":
        raise ValueError("Spiking audio is never augmented. Use event_transform.")
    if "rotate" in steps and facts.task == "boxes":
        raise ValueError("Boxes cannot follow 'rotate'. Use augment=['crop', 'flip'].")
    if crop_padding is not None:
        crop_padding = check_int("crop_padding", crop_padding, 0, LARGEST_SENSOR_SIDE)
    return FrameAugmentation(steps, crop_padding, check_number("max_angle", max_angle, 0, 180))
