"""The transforms, and their kernels."""
