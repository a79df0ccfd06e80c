"""Statistics for generated weather."""

from __future__ import annotations

import numpy as np

import headrace as hr
from headrace.weather import generate


def climate(channels: int) -> hr.Statistics:
    """Figures that use all their float64 digits, as measured ones do.

    The generator's own are round, which would spare headrace some of its arithmetic.
    """
    rounded = generate.climate(channels)
    errors = np.random.default_rng(0).normal(size=(channels, 2)).T * rounded.std / 100
    return hr.Statistics(rounded.mean + errors[0], rounded.std + errors[1])
