"""Making batches in other processes, straight into shared memory."""
