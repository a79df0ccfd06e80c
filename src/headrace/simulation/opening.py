"""`open`: from a path and options to a source."""

from __future__ import annotations

import functools
from collections.abc import Sequence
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
)
from headrace.base.errors import MismatchError, listing, warn
from headrace.base.types import PathLike
from headrace.core.field import Field
from headrace.datasets.splits import SPLITS
from headrace.formats.statistics import Statistics, given_statistics
from headrace.grids.symmetries import check_codes, check_rate
from headrace.io.paths import Paths
from headrace.simulation.formats import layouts
from headrace.simulation.formats.runs import TIME, WALL, Mesh, check_alike
from headrace.simulation.formats.splits import Span, Splitter, split_files
from headrace.simulation.sample import channels
from headrace.simulation.sample.frames import SimulationFrames
from headrace.simulation.sample.normalizer import KINDS, TRAINED_KINDS, Normalizer
from headrace.simulation.sample.padding import Padding, check_boundary
from headrace.simulation.sample.training_statistics import of_channels, training_statistics
from headrace.simulation.source import SimulationOptions, SimulationSource

MOST_EXAMPLE_STEPS = 1 << 16
_MOST_STRIDE = 1 << 28


def open(
    path: Paths,
    *,
    split: str = "train",
    split_ratio: float = 0.8,
    split_by: str | None = None,
    frames: tuple[int, int | None] | None = None,
    variables: Sequence[str | int] | str | None = None,
    input_steps: int = 2,
    target_steps: int = 1,
    stride: int = 1,
    ghost: int = 2,
    boundary: str | Sequence[str | Sequence[str]] | None = None,
    normalize: str | None = None,
    stats: Statistics | PathLike | None = None,
    surface_level: float = 1.0,
    augment: bool | None = None,
    symmetries: str | int | Sequence[int] = "all",
    augment_rate: float | None = None,
    vectors: Sequence[str | int | Sequence[str | int]] | None = None,
    dtype: npt.DTypeLike = "float32",
    layout: str = "CHW",
    stored_layout: str | None = None,
    mmap: bool = True,
) -> SimulationSource:
    """Open stored simulation runs as examples of recent frames and the next.

    The fields are `x` (input_steps × channels, *padded grid), newest frame first; `y`
    (target_steps × channels, *grid), in time order and never normalised; and `frame`, the number
    of the first label in its trajectory. The grid's axes keep their stored order.

    Args:
        path: mattflow runs, .npy files of frames, The Well or PDEBench: a file, a folder, a glob
            or a list of those.
        split: "train", "val", "test" or "all". Folders of those names are the splits, if there
            are any.
        split_ratio: Without such folders, training gets r·r of the data, validation (1-r)·r and
            the test split the rest.
        split_by: Cut by "time" or by "trajectory". By default, PDEBench by trajectory, .npy files
            by time and The Well not at all.
        frames: Keep only the frames from start up to stop of each trajectory, before splitting.
        variables: Channels, by name or position. By default, all.
        input_steps: Frames in x.
        target_steps: Frames in y.
        stride: Frames from one of an example's frames to the next.
        ghost: Ghost cells on each side of x.
        boundary: "wall", "periodic" or "open", for all axes or for each. By default, what the
            file says, or else walls, with a warning.
        normalize: For x: train_ds, channelwise_train_ds, custom, zero_surface_level, frame,
            channelwise_frame, batch or channelwise_batch. By default, values are raw.
        stats: Statistics, or their folder, in place of the training split's.
        surface_level: The depth of still water, for zero_surface_level.
        augment: Apply a random symmetry to each example. By default, only to the training split
            of mattflow runs.
        symmetries: Draw from "all", from "mirrors" or from these codes, as far as the data allows.
        augment_rate: The probability of each mirror and of a quarter turn. By default, all
            symmetries are equally likely.
        vectors: The x, y and z channels of each vector, where the file does not name them.
        dtype: The type of x and y: float32, float16, bfloat16 or float64.
        layout: "CHW" for channels first, "HWC" for channels last.
        stored_layout: The axes of a .npy file, such as "TCYX" or "BTXYC". B counts trajectories.
        mmap: Map a single small run into memory. Turn it off if the file may shrink while in use.
    """
    check_choice("split", split, (*SPLITS, "all"))
    check_choice("normalize", normalize, (None, *KINDS))
    check_switches(augment=augment, mmap=mmap)
    asked = check_codes("symmetries", symmetries)
    dtype = check_dtype(dtype, (*FLOAT_DTYPES, "float64")).name
    if stored_layout is not None:
        layouts.layout_roles(stored_layout)
    splitter = Splitter(
        ratio=check_number("split_ratio", split_ratio, 0, 1),
        by=check_choice("split_by", split_by, (None, "time", "trajectory")),
        frames=_check_frames(frames),
        stored_layout=stored_layout,
        files=split_files(path),
    )
    spans = splitter.spans(split)
    check_alike([span.run for span in spans], boundaries=boundary is None)
    run, grid = spans[0].run, spans[0].run.grid

    chosen = channels.chosen_channels(run, variables)
    computed = np.dtype(np.float64 if dtype == "float64" else np.float32)
    stored = SimulationFrames(spans, chosen, computed, mmap=mmap)
    known = run.vectors if vectors is None else channels.declared_vectors(run, vectors)
    frame = stored.spec["values"].replace(vectors=channels.kept_vectors(known or (), chosen))
    sides = check_boundary(
        (grid.boundaries or WALL) if boundary is None else boundary, len(grid.axes)
    )
    width = check_int(f"ghost, on a grid of {grid},", ghost, 0, min(grid.shape))
    padding = Padding(width, len(chosen), channels.negated_channels(frame), sides, layout)

    if width and boundary is None and grid.boundaries is None:
        warn(
            "It does not state its boundaries, so the ghost cells are those of walls. Give "
            "boundary='wall', 'periodic' or 'open', or ghost=0.",
            run.path,
        )

    if augment is None:
        augment = split == "train" and run.format == layouts.MATTFLOW
    codes = _usable_codes(asked, frame, grid, sides) if augment else (0,)
    if augment and known is None and len(run.names) >= len(grid.axes):
        warn(
            "It does not say which channels are vectors, so the symmetries treat all as scalars. "
            "Give vectors, such as vectors=[(1, 2)], or vectors=[] if there are none.",
            run.path,
        )
    options = SimulationOptions(
        split,
        check_int("input_steps", input_steps, 1, MOST_EXAMPLE_STEPS),
        check_int("target_steps", target_steps, 1, MOST_EXAMPLE_STEPS),
        check_int("stride", stride, 1, _MOST_STRIDE),
        codes,
        check_rate("augment_rate", augment_rate, codes if augment else asked),
        dtype,
    )
    if not len(stored):
        raise _no_examples(spans, options)

    measure = functools.partial(training_statistics, splitter, stored.names)
    statistics = None if stats is None else of_channels(given_statistics(stats), stored.names)
    if statistics is None and normalize in TRAINED_KINDS:
        statistics = measure()
    normalizer = Normalizer.fit(
        normalize,
        len(chosen),
        grid.shape,
        statistics,
        depth=chosen.index(0) if 0 in chosen else None,
        surface_level=check_number("surface_level", surface_level),
        layout=layout,
    )
    first = stored.runs[0].variables[0]
    source = SimulationSource(
        stored,
        stored.numbering,
        names=stored.names,
        frame=frame,
        options=options,
        padding=padding,
        normalizer=normalizer,
        statistics=statistics,
        measure=measure,
        chunk_steps=dict(zip(first.roles, first.array.chunk_shape or (), strict=False)).get(
            TIME, 1
        ),
        summary=_summary(stored, grid, options, padding),
    )
    if not len(source):
        raise _no_examples(spans, options)
    return source


def _check_frames(frames: Any) -> tuple[int, int | None]:
    if frames is None:
        return 0, None
    if not isinstance(frames, tuple | list) or len(frames) != 2:
        raise ValueError(f"frames takes (start, stop); got {frames!r}.")
    start = check_int("The start of frames", frames[0], 0)
    return start, None if frames[1] is None else check_int(
        "The stop of frames", frames[1], start + 1
    )


def _usable_codes(asked: Sequence[int], frame: Field, grid: Mesh, sides: Any) -> tuple[int, ...]:
    codes = tuple(code for code in asked if channels.is_symmetry(code, frame, grid, sides))
    if not codes or (codes == (0,) and len(asked) > 1):
        raise ValueError(
            f"The symmetries {listing(filter(None, asked))} do not fit this grid, {grid}. A mirror "
            "needs a Cartesian axis x or y with equal sides. Codes 4 to 7 also need x and y to be "
            "alike, and both components of each vector. Set augment=False."
        )
    return codes


def _summary(
    stored: SimulationFrames, grid: Mesh, options: SimulationOptions, padding: Padding
) -> dict[str, str]:
    segments = stored.numbering.segments
    first, stop = min(s.frames.start for s in segments), max(s.frames.stop for s in segments)
    drops = sum(((s.frames.start <= s.drops) & (s.drops < s.frames.stop)).sum() for s in segments)
    sides = (
        f"{axis} {' / '.join(dict.fromkeys(pair))}"
        for axis, pair in zip(grid.axes, padding.boundary, strict=True)
    )
    return {
        "format": stored.runs[0].format,
        "split": options.split,
        "variables": listing(stored.names),
        "grid": str(grid),
        "boundaries": listing(sides) + ("" if grid.boundaries else " (not in the file)"),
        "trajectories": str(stored.numbering.counts.sum()),
        "frames": f"{first} to {stop - 1}" + (f", with {drops} drop(s)" if drops else ""),
        "symmetries": listing(options.symmetries),
    }


def _no_examples(spans: Sequence[Span], options: SimulationOptions) -> MismatchError:
    count = sum(len(span.trajectories) for span in spans)
    longest = max(len(span.frames) for span in spans)
    return MismatchError(
        f"The {options.split!r} split has no examples. It has {count} "
        f"trajectories of up to {longest} frames, and an example spans "
        f"{options.offsets[-1] - options.offsets[0] + 1}, with no drop among its labels. Change "
        "split_ratio, split_by, frames, input_steps, target_steps or stride, or use split='all'.",
        spans[0].run.path,
    )
