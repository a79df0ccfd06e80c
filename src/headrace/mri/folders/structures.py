"""Labels that are stored as one binary mask for each structure."""

from __future__ import annotations

import dataclasses

import numpy as np

from headrace.base.errors import DataError
from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import ChunkedArray
from headrace.io.files import File
from headrace.mri.formats.scan import MriScan
from headrace.mri.formats.volumes import open_volume
from headrace.mri.voxels.volume import Volume


@dataclasses.dataclass(frozen=True)
class Structures:
    """A folder of masks. `paths` has each one's path under its label, in rising order."""

    folder: str
    paths: dict[int, str]

    def volume(self, image: MriScan, mapped: bool) -> Volume:
        """The labels on the image's grid, where the lowest wins. No mask is opened yet."""
        files = {label: File(path) for label, path in self.paths.items()}
        array = _Merged(
            path=self.folder,
            name=f"structures {list(files)}",
            shape=image.shape,
            dtype=np.min_scalar_type(max(files)),
            chunks=image.shape,
            identity=tuple((label, file.stamp) for label, file in files.items()),
            files=files,
            image=image,
            mapped=mapped,
        )
        return Volume(array=array, files=tuple(files.values()))


@dataclasses.dataclass(eq=False, kw_only=True)
class _Merged(ChunkedArray):
    files: dict[int, File]
    image: MriScan
    mapped: bool

    def load(self, position: tuple[int, ...], context: Context) -> Array:
        labels = np.zeros(self.shape, self.dtype, order="F")
        for label, file in reversed(self.files.items()):
            file.verify(file.size)
            mask = open_volume(file.path, mapped=self.mapped).labels_on_grid_of(self.image)
            # Read past the cache: a hundred masks would push everything else out of it.
            for tile in mask.tiles(mask.box()):
                values = mask.stored(tile, context, keep=False)
                if (mask.slope, mask.intercept) != (1, 0):
                    values = np.rint(values * mask.slope + mask.intercept)
                inside = values == 1
                if np.count_nonzero(inside) != np.count_nonzero(values):
                    raise DataError(
                        "One structure's mask should hold only 0 and 1. If it holds class "
                        "numbers, pass a list of (image, labels) paths.",
                        file.path,
                    )
                np.copyto(labels[tile], label, where=inside)
        return labels
