"""Gridded weather and climate fields as forecast training pairs."""

from headrace.weather.opening import open

__all__ = ["open"]
