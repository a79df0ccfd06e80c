"""Small files of each format, whose reading compiles the kernels for `headrace compile`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from headrace.core.source import Source
from headrace.simulation import generate, opening
from headrace.simulation.sample.normalizer import KINDS


def _npy(folder: Path) -> Iterator[Source]:
    generate.write_run(folder / "run", frames=8, size=6)
    for kind in (None, *KINDS):
        yield opening.open(folder / "run", split="all", normalize=kind)
    for dtype, channels in itertools.product(("f4", "f8"), (1, 3)):
        np.save(path := folder / f"{dtype}-{channels}.npy", np.ones((8, channels, 6, 6), dtype))
        yield opening.open(path, split="all", boundary="periodic", stored_layout="TCHW")


def _hdf5(folder: Path) -> Iterator[Source]:
    states = generate.trajectories(2, 6, 8)
    paths = [
        generate.write_well(folder / "well.hdf5", states),
        generate.write_pdebench_groups(folder / "groups.h5", states, compression="lzf"),
        generate.write_pdebench_fields(folder / "fields.h5", states, compression="gzip", shuffle=1),
    ]
    for path, kind in itertools.product(paths, (None, "channelwise_train_ds")):
        yield opening.open(path, split="all", boundary="periodic", normalize=kind)


FORMATS = {"NumPy": _npy, "HDF5": _hdf5}
