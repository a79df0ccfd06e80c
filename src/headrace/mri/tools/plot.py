"""Three slices through each sample, with its mask and lesion boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.base.types import Array
from headrace.core.source import Sample, Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SAMPLES = 2

_PANEL_INCHES = 3.0
_MASK_OPACITY = 0.6
_WINDOW_PERCENTILES = (0.5, 99.8)
_BOX_COLOURS = {False: "yellow", True: "cyan"}


def draw(source: Source, indices: Sequence[int], figure: Figure) -> None:
    """A row for each sample, cut through a lesion, or else where most voxels are labelled."""
    from matplotlib.patches import Patch

    figure.set_size_inches(3 * _PANEL_INCHES, len(indices) * _PANEL_INCHES + 0.6)
    axes = source.spec["image"].axes
    names = [name for name in axes if name != "channel"]
    has_boxes = False
    for index, panels in zip(indices, figure.subplots(len(indices), 3, squeeze=False), strict=True):
        sample = source[index]
        image = np.moveaxis(sample["image"], axes.index("channel"), 0)[0]
        has_boxes |= len(sample.get("boxes", ())) > 0
        for axis, panel in enumerate(panels):
            position = _slice_position(sample, image.shape, axis)
            _draw_slice(panel, sample, image, axis, position)
            panel.set_title(f"{sample['scan_id']}, {names[axis]} = {position}", fontsize="medium")
    # With a table of labels, the classes are those of whole scans.
    named = None if "label" in source.spec else getattr(source, "classes", None)
    classes = list(enumerate(named or ()))[1:]
    keys = [Patch(color=_colours(label), label=name) for label, name in classes]
    if has_boxes:
        for repaired, name in ((False, "lesion"), (True, "lesion, repaired box")):
            keys.append(Patch(facecolor="black", edgecolor=_BOX_COLOURS[repaired], label=name))
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)


def _slice_position(sample: Sample, shape: tuple[int, ...], axis: int) -> int:
    for box in sample.get("boxes", ()):
        if axis == 0 and box[3] > box[0]:
            return int(box[0] + box[3]) // 2
    others = tuple(other for other in range(3) if other != axis)
    counts = np.count_nonzero(sample["mask"], others) if "mask" in sample else np.zeros(1)
    return int(counts.argmax()) if counts.any() else shape[axis] // 2


def _draw_slice(panel: Axes, sample: Sample, image: Array, axis: int, position: int) -> None:
    from matplotlib.patches import Rectangle

    codes = [str(code) for code in sample["orientation"]]
    # The body's long axis runs down the page.
    down, across = sorted({0, 1, 2} - {axis}, key=lambda a: codes[a] not in ("SI", "IS"))

    def plane(volume: Array) -> Array:
        return np.asarray(volume.transpose(axis, down, across)[position])

    pixels = np.nan_to_num(plane(image).astype(np.float32))
    low, high = np.percentile(pixels, _WINDOW_PERCENTILES)
    aspect = float(sample["spacing"][down] / sample["spacing"][across])
    panel.imshow(pixels, cmap="gray", vmin=low, vmax=high, aspect=aspect)
    if "mask" in sample:
        labels = plane(sample["mask"]).astype(np.int64)
        overlay = _colours(labels)
        overlay[..., 3] = _MASK_OPACITY * (labels > 0)
        panel.imshow(overlay, aspect=aspect, interpolation="nearest")
    for box, repaired in zip(sample.get("boxes", ()), sample.get("box_repaired", ()), strict=False):
        start, size = box[:3] - 0.5, box[3:] - box[:3]
        if box[axis] <= position < box[axis + 3]:
            outline = Rectangle((start[across], start[down]), size[across], size[down], fill=False)
            outline.set_edgecolor(_BOX_COLOURS[bool(repaired)])
            panel.add_patch(outline)
    if codes[down] == "IS":
        panel.invert_yaxis()
        codes[down] = "SI"
    panel.set_xlabel(" → ".join(codes[across]))
    panel.set_ylabel(" ← ".join(codes[down][::-1]))


def _colours(labels: Any) -> Any:
    import matplotlib

    palette = matplotlib.colormaps["tab10"]
    return palette((labels - 1) % palette.N)
