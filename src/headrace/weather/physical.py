"""From a sample's delivered values back to physical units."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.base.errors import listing
from headrace.base.tensors import as_numpy
from headrace.base.types import Array
from headrace.core.field import Field
from headrace.grids.scaling import denormalized
from headrace.weather.sample.fields import ChannelStack


class DeliveredField(NamedTuple):
    """A field on the grid, with a label for each place along its channel axis."""

    name: str
    field: Field
    stack: ChannelStack
    labels: tuple[str, ...]

    @property
    def of_one_step(self) -> tuple[str, ...]:
        """The labels of one step's channels."""
        return self.labels[: self.stack.width]

    def denormalized(self, values: Any) -> Any:
        """Physical units, from an array or tensor in this layout with any leading axes."""
        name, stack = self.name, self.stack
        if self.field.dtype == np.int16 and "int" in str(getattr(values, "dtype", "")):
            raise ValueError(
                f"These values are still packed. Take ({name} - {name}_mean) / {name}_std first."
            )
        figures = stack.figures()[: len(self.labels)]
        physical = denormalized(values, self.field, figures, stack.width)
        if stack.log_floor is None:
            return physical
        grown = physical.expm1() if hasattr(physical, "expm1") else np.expm1(physical)
        return grown * stack.log_floor

    def physical_steps(self, values: Any) -> Array:
        """One sample's values as (steps, channels, *grid) in physical units."""
        field, stack, values = self.field, self.stack, as_numpy(values)
        if values.shape != field.shape:
            raise ValueError(
                f"{self.name} must be that of one sample, {field}; got the shape {values.shape}."
            )
        rank = 1 if "cell" in field.axes else 2
        physical = np.moveaxis(self.denormalized(values), field.axes.index("channel"), -1 - rank)
        grid = physical.shape[-rank:]
        planes = physical.reshape(-1, *grid)[: stack.steps * stack.width]
        return np.asarray(planes.reshape(stack.steps, stack.width, *grid))


def target_states(targets: DeliveredField, y: Any, inputs: DeliveredField, x: Any) -> Array:
    """The (steps, channels, *grid) states of one sample's `y`. Changes are added up from `x`."""
    states = targets.physical_steps(y)
    if not targets.stack.differences:
        return states
    if x is None:
        raise ValueError("With differences, y holds changes. Pass the sample's inputs as x=.")
    if absent := [label for label in targets.of_one_step if label not in inputs.of_one_step]:
        raise ValueError(
            f"The targets {listing(absent)} are not among the inputs, so x has no state to add "
            "their changes to. Name them in variables too, or use denormalize for the changes."
        )
    start = inputs.physical_steps(x)[-1, list(map(inputs.labels.index, targets.of_one_step))]
    return np.asarray((start + np.cumsum(states, 0, np.float64)).astype(states.dtype))
