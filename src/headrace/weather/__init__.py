"""Gridded weather and climate fields as forecast training pairs."""
