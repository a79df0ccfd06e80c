"""Changes to each channel's values, with batchgeneratorsv2's meanings, for any float source."""

from __future__ import annotations

import abc
import dataclasses
from typing import ClassVar

import numpy as np

from headrace.base.checks import FLOAT_DTYPES, check_number, check_switches
from headrace.base.errors import no_such
from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays
from headrace.core.field import Allocate, Field, Spec
from headrace.core.random import fold_keys, generator, uniforms
from headrace.grids.resizing import Taps, filtered, linear_taps, nearest_indices
from headrace.mri.transforms.base import Step, check_range
from headrace.ops.cast import cast_into
from headrace.ops.moments import HIGHEST, LOWEST, MEAN, deviation, moments

# The random slots of each channel's key.
_APPLIED, _VALUE, _OTHER = range(3)
_TINY = 1e-7
_MOST_BLUR_VOXELS = 100


@dataclasses.dataclass(frozen=True)
class IntensityStep(Step):
    """What the steps that change values have in common.

    Each takes a range (low, high), and draws a number from it for each channel. The draws have
    that argument's name, and `applied` says which channels were changed. `.fixed()` sets a draw.

    The steps work in `hr.mri.open(transform=...)`, and in `source.transform(...)` on the floats of
    any source. Channels are along the axis named "channel", or else the first. An array whose axes
    are all named "x", "y" or "z" is one channel.

    Attributes:
        probability: The chance that a sample is chosen, 1 by default.
        channel_probability: The chance for each channel of a chosen sample, 1 by default.
        field: The field to change, "image" by default.
    """

    channel_probability: float = dataclasses.field(default=1.0, kw_only=True)
    field: str = dataclasses.field(default="image", kw_only=True)

    # The option that gives the number's range, and the least and the most that it may be.
    _name: ClassVar[str]
    _limits: ClassVar[tuple[float, float | None]] = (0, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        chance = check_number("channel_probability", self.channel_probability, 0, 1)
        ends = check_range(self._name, getattr(self, self._name), *self._limits)
        self._set(channel_probability=chance, **{self._name: ends})

    def outputs(self, spec: Spec) -> Spec:
        if self.field not in spec:
            raise ValueError(f"{type(self).__name__}: {no_such('field', self.field, spec)}")
        field = spec[self.field]
        is_float = field.dtype.name in (*FLOAT_DTYPES, "float64")
        if not (is_float and field.shape and _channel_count(field)):
            raise ValueError(
                f"{type(self).__name__} needs floats with a fixed number of channels; "
                f"{self.field!r} is {field}."
            )
        return {self.field: field.replace(repeated_axis=None)}

    def draw(self, keys: Array, spec: Spec) -> Arrays:
        count = _channel_count(spec[self.field])
        own = np.stack([fold_keys(keys, 1 + channel) for channel in range(count)], axis=1).ravel()
        is_chosen = np.repeat(uniforms(keys, 0) < self.probability, count)
        draws = {"applied": is_chosen & (uniforms(own, _APPLIED) < self.channel_probability)}
        return {name: rows.reshape(-1, count) for name, rows in (draws | self._draw(own)).items()}

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        field, rows = spec[self.field], out[self.field]
        working, axis = (
            np.float64 if field.dtype == np.float64 else np.float32,
            _channel_axis(field),
        )
        for row, sample in enumerate(batch[self.field]):
            if field.variable_axis is not None:
                rows[row] = np.empty(sample.shape, sample.dtype)
            given, wanted = (
                one[None] if axis is None else np.moveaxis(one, axis, 0)
                for one in (sample, rows[row])
            )
            for channel in range(len(given)):
                own = {name: values[row, channel] for name, values in draws.items()}
                values, target = given[channel, ...], wanted[channel, ...]
                if own["applied"] and values.size:
                    changed = self._changed(np.array(values, working, order="C", ndmin=1), own)
                    cast_into(target, changed.reshape(target.shape))
                else:
                    target[...] = values

    def _changed(self, values: Array, draws: Arrays, allocate: Allocate = np.empty) -> Array:
        """One C-contiguous float32 or float64 channel under its draws. `values` is used up."""
        number = check_number(self._name, draws[self._name], *self._limits)
        with np.errstate(all="ignore"):
            return self._change(values, number, draws, allocate)

    def _draw(self, keys: Array) -> Arrays:
        return {self._name: uniforms(keys, _VALUE, *getattr(self, self._name))}

    @abc.abstractmethod
    def _change(self, values: Array, number: float, draws: Arrays, allocate: Allocate) -> Array: ...


@stored_as("mri.RandomNoise")
@dataclasses.dataclass(frozen=True)
class RandomNoise(IntensityStep):
    """Add Gaussian noise. It draws `sigma`, and the noise's `seed`.

    Attributes:
        sigma: The range of the noise's standard deviation, in the delivered units.

    Examples:
        >>> source = hr.from_arrays({"image": np.zeros((1, 1, 10_000), np.float32)})
        >>> step = hr.mri.RandomNoise((0, 0.1)).fixed(sigma=0.05)
        >>> round(float(source.transform(step)[0]["image"].std()), 2)
        0.05
    """

    sigma: tuple[float, float]
    _name = "sigma"

    def _draw(self, keys: Array) -> Arrays:
        return {**super()._draw(keys), "seed": fold_keys(keys, _OTHER)}

    def _change(self, values: Array, number: float, draws: Arrays, allocate: Allocate) -> Array:
        noise = allocate(values.shape, np.dtype(np.float32))
        generator(draws["seed"]).standard_normal(dtype=np.float32, out=noise)
        noise *= number
        values += noise
        return values


@stored_as("mri.RandomBlur")
@dataclasses.dataclass(frozen=True)
class RandomBlur(IntensityStep):
    """Blur along every axis by a Gaussian that is about 6 sigma wide. Edges are reflected.

    Attributes:
        sigma: The range of the Gaussian's standard deviation, in voxels.

    Examples:
        >>> source = hr.from_arrays({"image": np.float32([[[0, 0, 1, 0, 0]]])})
        >>> step = hr.mri.RandomBlur((0.5, 1)).fixed(sigma=0.5)
        >>> source.transform(step)[0]["image"].round(2)
        array([[0.  , 0.11, 0.79, 0.11, 0.  ]], dtype=float32)
    """

    sigma: tuple[float, float]
    _name = "sigma"
    _limits = (0, _MOST_BLUR_VOXELS)

    def _change(self, values: Array, number: float, draws: Arrays, allocate: Allocate) -> Array:
        # The width is the odd number nearest to 6 sigma + 0.5.
        radius = int((6 * number + 0.5) / 2)
        if not radius:
            return values
        steps = np.arange(-radius, radius + 1)
        weights = np.exp(-0.5 * (steps / number) ** 2)

        def taps(length: int) -> Taps:
            reflected = np.pad(np.arange(length), radius, "reflect")
            indices = reflected[np.arange(length)[:, None] + radius + steps]
            return Taps(indices, np.tile(weights / weights.sum(), (length, 1)))

        return filtered(values, [taps(n) if n > 1 else None for n in values.shape], allocate)


@stored_as("mri.RandomBrightness")
@dataclasses.dataclass(frozen=True)
class RandomBrightness(IntensityStep):
    """Multiply the values by a random factor.

    Attributes:
        factor: The range of the factor.

    Examples:
        >>> source = hr.from_arrays({"image": np.float32([[[1, 2, 4]]])})
        >>> step = hr.mri.RandomBrightness((0.75, 1.25)).fixed(factor=1.25)
        >>> source.transform(step)[0]["image"]
        array([[1.25, 2.5 , 5.  ]], dtype=float32)
    """

    factor: tuple[float, float]
    _name = "factor"

    def _change(self, values: Array, number: float, draws: Arrays, allocate: Allocate) -> Array:
        values *= number
        return values


@stored_as("mri.RandomContrast")
@dataclasses.dataclass(frozen=True)
class RandomContrast(IntensityStep):
    """Multiply each value's distance from the mean, and clip to the range that there was.

    Attributes:
        factor: The range of the factor. Above 1, the contrast rises.

    Examples:
        >>> source = hr.from_arrays({"image": np.float32([[[0, 2, 6, 8]]])})
        >>> step = hr.mri.RandomContrast((0.75, 1.25)).fixed(factor=1.25)
        >>> source.transform(step)[0]["image"]
        array([[0. , 1.5, 6.5, 8. ]], dtype=float32)
    """

    factor: tuple[float, float]
    _name = "factor"

    def _change(self, values: Array, number: float, draws: Arrays, allocate: Allocate) -> Array:
        mean, lowest, highest = moments(values.reshape(-1))[[MEAN, LOWEST, HIGHEST]].tolist()
        values -= mean
        values *= number
        values += mean
        return np.clip(values, lowest, highest, out=values)


@stored_as("mri.RandomLowResolution")
@dataclasses.dataclass(frozen=True)
class RandomLowResolution(IntensityStep):
    """Shrink every axis by the nearest voxel, and then enlarge it again linearly.

    Attributes:
        scale: The range of the share of its voxels that each axis keeps, at most 1.

    Examples:
        >>> source = hr.from_arrays({"image": np.float32([[[0, 0, 8, 8]]])})
        >>> step = hr.mri.RandomLowResolution((0.5, 1)).fixed(scale=0.5)
        >>> source.transform(step)[0]["image"]
        array([[0., 2., 6., 8.]], dtype=float32)
    """

    scale: tuple[float, float]
    _name = "scale"
    _limits = (0.001, 1)

    def _change(self, values: Array, number: float, draws: Arrays, allocate: Allocate) -> Array:
        def taps(length: int) -> Taps | None:
            count = max(1, round(length * float(np.float32(number))))
            back = linear_taps(count, length)
            there_and_back = Taps(nearest_indices(length, count)[back.indices], back.weights)
            return None if count == length else there_and_back

        return filtered(values, [taps(length) for length in values.shape], allocate)


@stored_as("mri.RandomGamma")
@dataclasses.dataclass(frozen=True)
class RandomGamma(IntensityStep):
    """Raise the values, scaled to [0, 1], to a power. Their mean and standard deviation stay.

    Attributes:
        gamma: The range of the power.
        invert: Negate the values before and afterwards.
        balanced: Draw below and above 1 equally often, as nnU-Net does, and not uniformly.

    Examples:
        >>> source = hr.from_arrays({"image": np.float32([[[0, 1, 2]]])})
        >>> step = hr.mri.RandomGamma((0.7, 2)).fixed(gamma=2)
        >>> source.transform(step)[0]["image"].round(2)
        array([[0.2 , 0.68, 2.12]], dtype=float32)
    """

    gamma: tuple[float, float]
    invert: bool = False
    balanced: bool = dataclasses.field(default=False, kw_only=True)
    _name = "gamma"
    _limits = (0.001, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switches(invert=self.invert, balanced=self.balanced)
        self._set(invert=bool(self.invert), balanced=bool(self.balanced))
        if self.balanced and not self.gamma[0] <= 1 <= self.gamma[1]:
            raise ValueError(f"balanced needs a gamma on both sides of 1; got {self.gamma}.")

    def _draw(self, keys: Array) -> Arrays:
        if not self.balanced:
            return super()._draw(keys)
        low, high = self.gamma
        return {"gamma": np.interp(uniforms(keys, _VALUE), (0, 0.5, 1), (low, 1, high))}

    def _change(self, values: Array, number: float, draws: Arrays, allocate: Allocate) -> Array:
        before = moments(values.reshape(-1))
        start, end = before[[HIGHEST, LOWEST] if self.invert else [LOWEST, HIGHEST]].tolist()
        if start == end:
            return values
        values -= start
        values /= end - start
        # NumPy has SIMD code for these two on more processors than it has for a power.
        np.log(values, out=values)
        values *= number
        np.exp(values, out=values)
        after = moments(values.reshape(-1))
        values -= float(after[MEAN])
        values *= float(np.copysign(deviation(before) / max(deviation(after), _TINY), end - start))
        values += float(before[MEAN])
        return values


def _channel_axis(field: Field) -> int | None:
    """The axis named "channel", or else the first. None if every axis is named for space."""
    if "channel" in field.axes:
        return field.axes.index("channel")
    return None if field.axes and set(field.axes) <= {"x", "y", "z"} else 0


def _channel_count(field: Field) -> int:
    """0 if it varies."""
    axis = _channel_axis(field)
    return 1 if axis is None else field.shape[axis] or 0
