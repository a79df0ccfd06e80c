"""Frames of grid simulations: mattflow runs, The Well, PDEBench and arrays of your own."""

import headrace.simulation.prepared  # noqa: F401 - It registers the kinds of prepared data.
from headrace.grids.symmetries import Symmetry
from headrace.simulation.opening import open
from headrace.simulation.sample.normalizer import Normalizer
from headrace.simulation.sample.padding import Padding

__all__ = ["Normalizer", "Padding", "Symmetry", "open"]
