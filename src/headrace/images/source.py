"""A data set's images with a chain of transforms, as `open` returns them."""

from __future__ import annotations

import dataclasses

from headrace.base.kinds import stored_as
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.field import Field, Spec
from headrace.core.recipe import Recipe
from headrace.core.request import Request
from headrace.core.source import Source, Wrapper, reads_pairs
from headrace.core.transform import Transform
from headrace.datasets.classes import class_facts
from headrace.images.sample.fused import Fused
from headrace.images.sample.views import Views

# A chain runs on about this many pixel values at a time, which then stay in the processor's cache.
_VALUES_AT_ONCE = 1 << 21


@stored_as("images.source")
class ImageSource(Wrapper):
    """What `open` returns: a data set's images after a chain of transforms.

    It has every method of `Source`. `labels()` gives each image's class, `describe(index)` its
    file, and `draws(index)` what its transforms drew.

    Attributes:
        classes: The name of each label, as a list of strings.
        spec: The shape and dtype of each field, by name.
    """

    def __init__(
        self, chain: Source, title: str, time_steps: int | None = None, time_first: bool = False
    ) -> None:
        self.source = chain
        self._title = title
        self._time_steps = time_steps
        self._time_first = time_first
        self._fused = Fused.of(chain)
        self._images = image_fields(chain)
        fields = {name: chain.spec[name] for name in self._images}
        # Views are made one after the other, so the largest counts.
        values = max(field.nbytes // field.dtype.itemsize for field in fields.values())
        self._rows_at_once = max(1, _VALUES_AT_ONCE // max(1, values))
        if reads_pairs(chain):
            self._rows_at_once += self._rows_at_once % 2
        self.spec = dict(chain.spec)
        if time_steps is not None:
            for name, image in fields.items():
                self.spec[name] = Field(
                    (time_steps, *image.shape),
                    image.dtype,
                    ("time", *image.axes) if image.axes else (),
                    batch_axis=int(time_first),
                    repeated_axis=0,
                )

    def read(self, request: Request, out: Arrays) -> None:
        if self._time_steps is not None:
            out = {name: rows[:, 0] if name in self._images else rows for name, rows in out.items()}
        if self._fused is not None and "image" in out:
            self._fused.read(request, out)
            return
        if len(request) <= self._rows_at_once:
            self.source.read(request, out)
            return
        for start in range(0, len(request), self._rows_at_once):
            rows = slice(start, start + self._rows_at_once)
            self.source.read(request.rows(rows), {name: out[name][rows] for name in out})

    def transform(self, *transforms: Transform) -> Source:
        if self._time_steps is not None:
            return super().transform(*transforms)
        return ImageSource(self.source.transform(*transforms), self._title)

    def fingerprint(self) -> Fingerprint:
        return {"images": self.source.fingerprint(), "time": [self._time_steps, self._time_first]}

    def labels(self) -> Array:
        return self.source.labels()

    def summary(self) -> dict[str, str]:
        label = self.base.spec.get("label")
        has_classes = label is not None and not label.shape and len(self.classes)
        facts = class_facts(self.classes, self.base.labels()) if has_classes else {}
        return {"data set": self._title, **facts}

    def _recipe(self) -> Recipe:
        return Recipe(
            "images.source",
            chain=self.source,
            title=self._title,
            time_steps=self._time_steps,
            time_first=self._time_first,
        )


def image_fields(source: Source) -> list[str]:
    """The names of a source's images: its views, or just `image`."""
    names = source.base.chains if isinstance(source.base, Views) else ["image"]
    return [name for name in names if name in source.spec]


@stored_as("images.Relabel")
@dataclasses.dataclass(frozen=True, eq=False)
class Relabel(Transform):
    """Replace each label with its row of `table`."""

    table: Array

    def outputs(self, spec: Spec) -> Spec:
        return {"label": Field(self.table.shape[1:], self.table.dtype)}

    def apply(self, batch: Arrays, draws: Arrays, out: Arrays, spec: Spec) -> None:
        out["label"][...] = self.table[batch["label"]]
