"""`open`: from a path and options to a source."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace.base.checks import (
    FLOAT_DTYPES,
    check_choice,
    check_dtype,
    check_int,
    check_number,
    check_switches,
    refuse_mapping,
)
from headrace.base.types import PathLike
from headrace.datasets.splits import SPLITS
from headrace.formats.statistics import Statistics
from headrace.grids.forecast import Horizon, StepLayout
from headrace.grids.symmetries import check_codes
from headrace.io.paths import Paths, resolve
from headrace.simulation.assembly import Assembly, FieldChoice, Geometry
from headrace.simulation.formats.named_arrays import ArrayNames, layout_roles
from headrace.simulation.formats.splits import Splitter, split_files
from headrace.simulation.normalization import Normalization
from headrace.simulation.sample.normalizer import KINDS, ZSCORE
from headrace.simulation.source import SimulationSource

MOST_EXAMPLE_STEPS = 1 << 16
_MOST_STRIDE = 1 << 28


def open(
    path: Paths,
    *,
    # Splits
    split: str = "train",
    split_ratio: float = 0.8,
    split_by: str | None = None,
    frames: tuple[int, int | None] | None = None,
    # Channels
    variables: Sequence[str | int] | str | None = None,
    targets: Sequence[str | int] | str | None = None,
    constants: Sequence[str | int] | str | None = None,
    forcings: Sequence[str | int] | str | None = None,
    scalars: bool | Sequence[str] | str = False,
    # Steps
    input_steps: int = 2,
    target_steps: int = 1,
    stride: int = 1,
    lead: int = 1,
    differences: bool = False,
    every: int = 1,
    drops: Paths | None = None,
    # Targets from other files
    target_path: Paths | None = None,
    target_stats: Statistics | PathLike | None = None,
    # Cells
    thin: int = 1,
    ghost: int = 2,
    boundary: str | Sequence[str | Sequence[str]] | None = None,
    # Augmentation
    augment: bool | None = None,
    symmetries: str | int | Sequence[int] = "all",
    augment_rate: float | None = None,
    vectors: Sequence[str | int | Sequence[str | int]] | None = None,
    # Values
    normalize: str | None = None,
    stats: Statistics | PathLike | None = None,
    surface_level: float = 1.0,
    dtype: npt.DTypeLike = "float32",
    layout: str = "CHW",
    # Reading the files
    stored_layout: str | Mapping[str, str] | None = None,
    mmap: bool = True,
) -> SimulationSource:
    """Open stored runs of a grid simulation as examples of recent frames and the next.

    Each example has these fields, in which the grid's axes keep their stored order:

    - `x` is (`input_steps` × channels, *grid with ghost cells), with the newest frame first.
    - `y` is (`target_steps` × channels, *grid), with the oldest frame first.
    - `frame` is the int64 number of the first target within its trajectory.

    Options add the fields `constants`, `forcing`, `scalars` and `trajectory`.

    Args:
        path: A file, a folder, a glob or a list of those. They hold mattflow runs, `.npy` files of
            frames, The Well, PDEBench, or arrays in any HDF5, NetCDF or Zarr.

    Args: Splits
        split: "train", "val", "test" or "all". Folders of those names are the splits, if there
            are any.
        split_ratio: Without such folders, and with this as r, training gets r × r of the data,
            validation (1 − r) × r, and the test split the rest.
        split_by: Cut by "time" or by "trajectory", or take the test set of "pdebench". By default,
            PDEBench is cut by trajectory, The Well not at all, and anything else by time.
        frames: Keep only the frames (start, stop) of each trajectory, before splitting.

    Args: Channels
        variables: The input channels, by name or position. A vector's name stands for all its
            components. By default, all channels are used.
        targets: The channels of `y`. By default, they are those of `x`.
        constants: Fields that never change. They are delivered once, as `constants`, and are in
            neither `x` nor `y`.
        forcings: Channels, or series over time, that are delivered as `forcing` at every input
            step and then at every target step.
        scalars: Add the named parameters of the run as `scalars`, or with True all those of a file
            of The Well. This also adds the trajectory's number as `trajectory`.

    Args: Steps
        input_steps: The number of frames in `x`.
        target_steps: The number of frames in `y`.
        stride: The number of stored frames from one of an example's frames to the next.
        lead: The number of strides from the newest input to the first target. 0 pairs equal times.
        differences: Make each step of `y` the change from the step before it. With statistics, it
            is divided by the standard deviation of such changes.
        every: Keep the examples whose newest input's frame number is a multiple of this.
        drops: The `.npy` file that lists the frames in which drops fall, or one for each run. By
            default, mattflow's is found by its name.

    Args: Targets from other files
        target_path: Files of targets, which are matched by trajectory and frame. They may lie on
            another grid.
        target_stats: The statistics that z-score those targets, in any form that `stats` takes.

    Args: Cells
        thin: Keep every so many cells along each axis, from the first.
        ghost: The number of ghost cells on each side of `x`, `constants` and `forcing`.
        boundary: "wall", "periodic" or "open", for all axes or for each. By default, it is what
            the file says, or else walls, with a warning.

    Args: Augmentation
        augment: Apply a random symmetry to each example. By default, this is on only for the
            training split of mattflow runs.
        symmetries: Draw from "all", from the "mirrors" or from these codes, as far as the grid and
            its boundaries allow.
        augment_rate: The probability of each mirror and of a quarter turn. By default, all
            symmetries are equally likely.
        vectors: The x, y and z channels of each vector, such as [(1, 2)], where the file does not
            name them.

    Args: Values
        normalize: "zscore" normalises `x` and `y`. SmartFlow's kinds leave `y` raw: "train_ds",
            "channelwise_train_ds", "custom", "zero_surface_level", "frame", "channelwise_frame",
            "batch" and "channelwise_batch". By default, values are raw.
        stats: What `normalize` and `differences` use in place of the training split's statistics:
            the result of `hr.statistics`, its saved folder, or The Well's stats.yaml.
        surface_level: The depth of still water, for "zero_surface_level".
        dtype: That of the fields on the grid: "float32", "float16", "bfloat16" or "float64".
        layout: "CHW" puts the channels first and "HWC" last, in any number of dimensions. "TCHW"
            and "THWC" put the steps on an axis of their own, oldest first.

    Args: Reading the files
        stored_layout: The axes of a `.npy` file, or of the arrays that `variables` names, such as
            "TCYX" or "BTXYC", where B counts trajectories. A dict gives them for each array.
        mmap: Map a single small run into memory. Turn it off if the file may shrink while in use.

    Returns:
        A source of those examples, which also holds its padding and its normaliser.

    Raises:
        ValueError: An option is wrong, or does not fit the files.
        DataError: A file is missing or damaged, or has a layout that cannot be read.

    Examples:
        >>> source = hr.simulation.open(hr.sample_data("simulation/well"), input_steps=4)
        >>> source.variables
        ('height', 'momentum_x', 'momentum_y')
        >>> source[0]["x"].shape, source[0]["y"].shape
        ((12, 36, 36), (3, 32, 32))
    """
    check_choice("split", split, (*SPLITS, "all"))
    check_switches(augment=augment, differences=differences, mmap=mmap)
    horizon = Horizon(
        check_int("input_steps", input_steps, 1, MOST_EXAMPLE_STEPS),
        check_int("target_steps", target_steps, 1, MOST_EXAMPLE_STEPS),
        check_int("stride", stride, 1, _MOST_STRIDE),
        check_int("lead", lead, 0),
        bool(differences),
    )
    horizon.check(target_path, target_stats)
    is_switch = scalars is None or isinstance(scalars, bool | np.bool_)
    choice = FieldChoice(
        variables,
        targets,
        _items("constants", constants),
        _items("forcings", forcings),
        bool(scalars) if is_switch else tuple(map(str, _items("scalars", scalars))),
        vectors,
    )
    codes = check_codes("symmetries", symmetries)
    geometry = Geometry(check_int("thin", thin, 1), ghost, boundary, augment, codes, augment_rate)
    normalization = Normalization(
        check_choice("normalize", normalize, (None, ZSCORE, *KINDS)),
        stats,
        target_stats,
        check_number("surface_level", surface_level),
    )
    settings = check_dtype(dtype, (*FLOAT_DTYPES, "float64")).name, StepLayout.named(layout), mmap
    splitter = Splitter(
        files={},
        ratio=check_number("split_ratio", split_ratio, 0, 1),
        by=check_choice("split_by", split_by, (None, "time", "trajectory", "pdebench")),
        frames=_check_frames(frames),
        stored_layout=_check_stored_layout(stored_layout),
    )
    own, other = _splitters(splitter, path, target_path, choice, _items("drops", drops))
    every = check_int("every", every, 1, _MOST_STRIDE)
    parts = choice, horizon, every, geometry, normalization
    return Assembly(own, other, split, *parts, *settings).source()


def _splitters(
    rule: Splitter, path: Paths, target_path: Paths | None, choice: FieldChoice, drops: list[Any]
) -> tuple[Splitter, Splitter | None]:
    """`rule` for the files of the inputs, and for those of the targets if they have their own."""
    if isinstance(path, Mapping) or isinstance(target_path, Mapping):
        raise ValueError(
            "Simulations are read from files, not from a dict or an xarray data set. Save it as "
            "HDF5, NetCDF or Zarr, and give that path."
        )
    if not all(isinstance(item, str | os.PathLike) for item in drops):
        raise ValueError(
            "drops takes the path of a .npy file of frame numbers, or one for each run. Save the "
            "numbers with numpy.save."
        )
    inputs, targets = _names("variables", choice.variables), _names("targets", choice.targets)
    lists, any_format = list(map(resolve, drops)), rule.stored_layout is not None and bool(inputs)
    names = ArrayNames(
        inputs + targets if inputs and target_path is None else inputs,
        _names("constants", choice.constants),
        _names("forcings", choice.forcings),
        () if isinstance(choice.scalars, bool) else choice.scalars,
    )
    files = split_files(path, any_format=any_format, drops=lists)
    own = dataclasses.replace(rule, files=files, names=names, drops=lists)
    if target_path is None:
        return own, None
    files = split_files(target_path, any_format=any_format)
    return own, dataclasses.replace(rule, files=files, names=ArrayNames(targets or inputs))


def _items(option: str, value: object) -> list[Any]:
    """An option that takes one item or several, as a list."""
    refuse_mapping(option, value)
    is_list = isinstance(value, Iterable) and not isinstance(value, str | os.PathLike)
    return list(value) if is_list else [] if value is None else [value]  # type: ignore[call-overload]


def _names(option: str, value: object) -> tuple[str, ...]:
    # An iterator would be used up.
    items = _items(option, value) if isinstance(value, Collection) else ()
    return tuple(item for item in items if isinstance(item, str))


def _check_stored_layout(layout: Any) -> str | dict[str, str] | None:
    if isinstance(layout, Mapping):
        for letters in layout.values():
            layout_roles(letters, [])
        return dict(layout)
    if layout is not None:
        layout_roles(layout, ["x"])
    return None if layout is None else str(layout)


def _check_frames(frames: Any) -> tuple[int, int | None]:
    if frames is None:
        return 0, None
    if not isinstance(frames, tuple | list) or len(frames) != 2:
        raise ValueError(f"frames takes (start, stop); got {frames!r}.")
    start = check_int("The start of frames", frames[0], 0)
    return start, None if frames[1] is None else check_int(
        "The stop of frames", frames[1], start + 1
    )
