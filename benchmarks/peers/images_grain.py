"""Grain, which brings no transforms: it shuffles, runs and batches those of albumentations."""

import grain
import numpy as np


def batches(dataset, batch_size, threads=1):
    """Gives a function that makes the next batch. One core is used best with no threads."""
    options = grain.ReadOptions(0, 0) if threads == 1 else grain.ReadOptions(threads, 4 * threads)
    samples = grain.MapDataset.range(len(dataset)).shuffle(seed=0).repeat()
    samples = samples.map(lambda index: np.asarray(dataset[index][0]))
    loaded = iter(samples.to_iter_dataset(options).batch(batch_size))
    return lambda: next(loaded)
