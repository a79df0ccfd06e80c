"""The loader: its cursor, batches, threads and saved state."""
