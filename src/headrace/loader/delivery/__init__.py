"""Handing batches over to NumPy, PyTorch or JAX, and copying them to a device."""
