"""Frames of grid simulations: mattflow runs, `.npy` files, The Well and PDEBench."""

from headrace.ops.symmetries import Symmetry
from headrace.simulation.normalizer import Normalizer
from headrace.simulation.opening import open
from headrace.simulation.padding import Padding

__all__ = ["Normalizer", "Padding", "Symmetry", "open"]
