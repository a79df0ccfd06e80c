"""Gridded weather and climate fields as forecast training pairs."""

import headrace.weather.prepared  # noqa: F401 - It registers the kinds of prepared data.
from headrace.weather.opening import open

__all__ = ["open"]
