"""Several chains on one decoding of each image."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from headrace.base.types import Arrays, DType, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.random import fold_keys
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Request
from headrace.core.source import plan_of
from headrace.images.formats.decode import LazyImage
from headrace.images.formats.in_memory import ImageArray
from headrace.images.formats.raw import ImagesFrom, RawImages
from headrace.images.sample.base import MadeFromImages
from headrace.images.sample.chain import build_chain, check_steps, is_mixup
from headrace.images.sample.per_image import DecodedRequest, Step

_TAKEN_NAMES = ("label", "name", "mask", "index", "valid")
# Apart from the numbers that steps fold into a key: small ones, and those from 2 ** 40 on.
_FIRST_VIEW = 1 << 32
# Whole photographs are kept until every view has had them, however small the views are.
_DECODED_AT_ONCE = 16


class Views(MadeFromImages):
    """A field for each chain, in place of `image`.

    Args:
        views: Each field's name and steps.
        normalize, dtype, layout: As for `build_chain`, and the same for every view.

    Attributes:
        chains: Each view's source, whose field is `image`.
    """

    def __init__(
        self,
        images: RawImages,
        views: Sequence[tuple[str, Sequence[Step]]],
        normalize: Any,
        dtype: DType,
        layout: str,
    ) -> None:
        self.images = images
        self.classes = images.classes
        self._options = {"views": views, "normalize": normalize, "dtype": dtype, "layout": layout}
        self.chains = {
            name: build_chain(images, steps, normalize, dtype, layout) for name, steps in views
        }
        self.spec = {name: chain.spec["image"] for name, chain in self.chains.items()}
        self.spec |= images.fields

    def read(self, request: Request, out: Arrays) -> None:
        context, indices = request.context, request.indices
        self.images.fill(request, {name: out[name] for name in out if name not in self.chains})
        if self.chains.keys().isdisjoint(out):
            return
        is_decoded = isinstance(self.images, ImageArray)
        if len(request) > _DECODED_AT_ONCE and not is_decoded:
            for start in range(0, len(request), _DECODED_AT_ONCE):
                rows = slice(start, start + _DECODED_AT_ONCE)
                self.read(request.rows(rows), {n: out[n][rows] for n in self.chains if n in out})
            return
        with context.stage("decode"):
            lazy = () if is_decoded else self.images.each(indices.tolist(), context)
            decoded = [LazyImage(image.pixels()) for image in lazy]
        for number, (name, chain) in enumerate(self.chains.items()):
            if name not in out:
                continue
            keys = fold_keys(request.keys, _FIRST_VIEW + number)
            own = (
                DecodedRequest(indices, keys, context, decoded)
                if decoded
                else Request(indices, keys, context)
            )
            before = set(context.draws or ())
            chain.read(own, {"image": out[name]})
            if (draws := context.draws) is not None:
                draws |= {
                    f"{name}.{new}": draws.pop(new) for new in list(draws) if new not in before
                }

    def fingerprint(self) -> Fingerprint:
        return {"views": [[name, chain.fingerprint()] for name, chain in self.chains.items()]}

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        is_read = not self.chains.keys().isdisjoint(names)
        return plan_of(self.images, request, self.images.spec) if is_read else ()

    def _recipe(self) -> Recipe:
        images = self.images
        raw = ImagesFrom(images, images.channels, images.each, images.fields)
        return Recipe(
            "images.views",
            table=Table(raw, lambda: [images]),
            channels=images.channels,
            size=images.size,
            fields=images.fields,
            **self._options,
        )


def check_views(views: object) -> list[tuple[str, list[Step]]]:
    """Accept a dict of chains by name."""
    if not isinstance(views, Mapping) or not views:
        raise ValueError(f'views takes chains by name, as in {{"a": [...]}}; got {views!r}.')
    checked = [(name, check_steps(chain, "Each of views")) for name, chain in views.items()]
    for name, steps in checked:
        if not isinstance(name, str) or not name or name in _TAKEN_NAMES:
            raise ValueError(f"A view cannot be called {name!r}. Give it another name.")
        if any(map(is_mixup, steps)):
            raise ValueError(
                "MixUp changes the label, which views share. Add it afterwards, with "
                "source.transform(MixUp(classes, field=[...]))."
            )
    return checked
