"""A box of a volume, as a view."""

from __future__ import annotations

import dataclasses

from headrace.formats.arrays.base import Box, box_shape, relative
from headrace.mri.voxels.volume import Volume, VolumeView


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CroppedVolume(VolumeView):
    """The part of `original` from `starts` to `stops`."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return box_shape(self._kept)

    @property
    def name(self) -> str:
        return f"{self.original.name} from {self.starts} to {self.stops}"

    def tiles(self, box: Box) -> list[Box]:
        return [relative(tile, self._kept) for tile in self.original.tiles(self._original_box(box))]

    @property
    def _kept(self) -> Box:
        return tuple(map(slice, self.starts, self.stops))

    def _original_box(self, box: Box) -> Box:
        pairs = zip(box, self.starts, strict=True)
        return tuple(slice(span.start + start, span.stop + start) for span, start in pairs)


def cropped(volume: Volume, starts: tuple[int, ...], stops: tuple[int, ...]) -> Volume:
    """A volume's box, or the volume itself if that is all of it."""
    is_whole = not any(starts) and stops == volume.shape
    return volume if is_whole else CroppedVolume.of(volume, starts=starts, stops=stops)
