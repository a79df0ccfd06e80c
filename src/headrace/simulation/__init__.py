"""Frames of grid simulations: mattflow runs, `.npy` files, The Well and PDEBench."""

import headrace.simulation.prepared  # noqa: F401 - It registers the kinds of prepared data.
from headrace.grids.symmetries import Symmetry
from headrace.simulation.opening import open
from headrace.simulation.sample.normalizer import Normalizer
from headrace.simulation.sample.padding import Padding

__all__ = ["Normalizer", "Padding", "Symmetry", "open"]
