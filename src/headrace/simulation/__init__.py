"""Frames of grid simulations: mattflow runs, `.npy` files, The Well and PDEBench."""

from headrace.grids.symmetries import Symmetry
from headrace.simulation.opening import open
from headrace.simulation.sample.normalizer import Normalizer
from headrace.simulation.sample.padding import Padding

__all__ = ["Normalizer", "Padding", "Symmetry", "open"]
