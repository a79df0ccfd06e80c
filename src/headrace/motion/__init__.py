"""Waymo Open Motion records as agent-centred rasters, drawn while training."""

from headrace.motion.geometry import to_world
from headrace.motion.opening import open

__all__ = ["open", "to_world"]
