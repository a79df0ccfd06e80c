"""Driving scenes as agent-centred rasters or polylines, made while training."""

from headrace.motion.opening import open
from headrace.motion.sample.geometry import to_world

__all__ = ["open", "to_world"]
