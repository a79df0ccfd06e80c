"""Compiling kernels. No other package knows the insides of Numba and LLVM."""
