"""Kernels that several domains share. Private."""
