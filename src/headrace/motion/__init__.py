"""Waymo Open Motion records as agent-centred rasters, drawn while training."""

from headrace.motion.opening import open
from headrace.motion.sample.geometry import to_world

__all__ = ["open", "to_world"]
