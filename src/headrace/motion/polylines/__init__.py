"""Scenes of Waymo and Argoverse 2 as tracks and polylines in a target's frame."""
