"""Some of a volume's planes along each axis, as a view."""

from __future__ import annotations

import dataclasses

from headrace.base.fingerprint import digest_arrays
from headrace.base.types import Array
from headrace.core.request import Context
from headrace.formats.arrays.base import Box, box_shape
from headrace.mri.voxels.volume import VolumeView


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ThinnedVolume(VolumeView):
    """The voxels of `original` at these rising `indices` along each axis."""

    indices: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.indices))

    @property
    def name(self) -> str:
        return f"{self.original.name} at {digest_arrays(self.indices)}"

    def tiles(self, box: Box) -> list[Box]:
        tiles = (
            tuple(
                slice(*own.searchsorted((span.start, span.stop)).tolist())
                for own, span in zip(self.indices, tile, strict=True)
            )
            for tile in self.original.tiles(self._original_box(box))
        )
        return [tile for tile in tiles if 0 not in box_shape(tile)]

    def stored(self, tile: Box, context: Context, keep: bool) -> Array:
        values = super().stored(tile, context, keep)
        for axis in self._slowest_first():
            wanted = self.indices[axis][tile[axis]]
            values = values[(*[slice(None)] * axis, wanted - wanted[0])]
        return values

    def _original_box(self, box: Box) -> Box:
        pairs = zip(self.indices, box, strict=True)
        return tuple(slice(int(own[s.start]), int(own[s.stop - 1]) + 1) for own, s in pairs)
