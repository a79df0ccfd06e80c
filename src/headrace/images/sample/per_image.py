"""The start of a chain, which takes images one at a time until they all have one size."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.base.blame import Blaming
from headrace.base.errors import DataError, import_extra
from headrace.base.fingerprint import callable_name
from headrace.base.locks import user_code
from headrace.base.types import Array, Arrays, DType, Fingerprint
from headrace.core.fetch import Fetch
from headrace.core.field import Field, Spec
from headrace.core.python_samples import first_readable
from headrace.core.random import fold_keys
from headrace.core.recipe import Recipe, Table
from headrace.core.request import Context, Request, shared_context
from headrace.core.source import plan_of
from headrace.core.transform import Transform, unfixed
from headrace.images.formats.decode import LazyImage, pixels_of
from headrace.images.formats.raw import CLASS_LABEL, ImagesFrom, RawImages
from headrace.images.sample import masks
from headrace.images.sample.base import MadeFromImages
from headrace.images.transforms import resample
from headrace.images.transforms.base import ByteTransform, Form, Size, check_size, form_of
from headrace.images.transforms.spatial import Resampling, WindowTransform

Step: TypeAlias = Transform | Callable[[Any], Any]

MASK_FILL = 255


class DecodedRequest(Request):
    """A request that brings its images, for chains that share one decoding."""

    __slots__ = ("images",)

    def __init__(
        self, indices: Array, keys: Array, context: Context, images: Sequence[LazyImage]
    ) -> None:
        super().__init__(indices, keys, context)
        self.images = images


def count_single_steps(images: RawImages, steps: Sequence[Step]) -> int:
    """How many of `steps` come before the images are of one size and done with Pillow.

    With masks they are all those up to the last that moves pixels.
    """
    count = max((at + 1 for at, step in enumerate(steps) if callable(step)), default=0)
    for step in steps[:count]:
        if not (callable(step) or isinstance(unfixed(step), ByteTransform)):
            raise ValueError(f"{step!r} must come after every Pillow or torchvision callable.")
    if images.has_masks:
        if count:
            raise ValueError(
                f"A mask cannot follow the callable {callable_name(steps[count - 1])}, which may "
                "move pixels. Change both fields with source.map."
            )
        actions = itertools.takewhile(lambda s: isinstance(s, ByteTransform), map(unfixed, steps))
        return max((at + 1 for at, step in enumerate(actions) if not step._keeps_places), default=0)
    return 0 if count == 0 and images.size is not None else _count_until_sized(steps, count)


def _count_until_sized(steps: Sequence[Step], count: int = 0) -> int:
    """The number of steps up to the first of a fixed size after `count`; without one, `count`."""
    for position in range(count, len(steps)):
        action = unfixed(steps[position])
        if not isinstance(action, ByteTransform):
            break
        if action._fixed_size() is not None:
            return position + 1
    return count


class PerImage(MadeFromImages):
    """Images with `steps` applied to each by itself.

    Args:
        dtype: The dtype to deliver if the user's callables return floats.
        first_stream: Step i draws from stream `first_stream + i` of each sample's key. For
            prepared data this is the number of steps whose result was stored, so that the others
            draw what they drew before.
        mask_fill: A mask's value where its pixel comes from outside the image.
    """

    def __init__(
        self,
        images: RawImages,
        steps: Sequence[Step],
        dtype: DType,
        first_stream: int = 0,
        mask_fill: int = MASK_FILL,
    ) -> None:
        self.images = images
        self.classes = images.classes
        self._steps = steps
        self._first_stream = first_stream
        self._stages: list[_Stage | _Callables] = []
        for step in steps:
            if isinstance(step, Transform):
                self._stages.append(_Stage(step, unfixed(step)))
            elif self._stages and isinstance(self._stages[-1], _Callables):
                self._stages[-1].functions.append(step)
            else:
                self._stages.append(_Callables([step]))
        image = self._image_field(dtype)
        self.spec = {"image": image, **images.fields}
        self._mask_fill = mask_fill
        # Without masks the later steps would run on batches. Masks must not change what they draw.
        self._batch_streams: dict[int, int] = {}
        if images.has_masks:
            later = range(_count_until_sized(steps), len(steps))
            drawing = [position for position in later if not _is_fixed(steps[position])]
            self._batch_streams = {position: stream for stream, position in enumerate(drawing)}
            self._own_random_stages = len(drawing)
            self.spec["mask"] = Field(image.shape[1:], np.int64, ("y", "x"), follows="image")
            self._mask_steps = [unfixed(step)._for_masks(masks.OUTSIDE) for step in steps]

    def read(self, request: Request, out: Arrays) -> None:
        self.images.fill(request, out)
        if "image" not in out and "mask" not in out:
            return
        streams = range(self._first_stream, self._first_stream + len(self._stages))
        keys = [fold_keys(request.keys, stream) for stream in streams]
        indices, context = request.indices.tolist(), request.context
        for position, stream in self._batch_streams.items():
            keys[position] = context.stream_keys(request.keys, stream)
        images = (
            iter(request.images)
            if isinstance(request, DecodedRequest)
            else self.images.each(indices, context)
        )
        for row, index in enumerate(indices):
            own_keys = [each[row : row + 1] for each in keys]
            with context.stage("decode"):
                original = next(images)
            if "image" in out:
                target = out["image"][row, ...]
                image = self._make(index, original, own_keys, context, target)
                if image.shape != target.shape or (target.dtype == np.uint8 != image.dtype):
                    raise self._uneven(index, image, target)
                if image is not target:
                    target[...] = image
            if "mask" in out:
                with context.stage("mask"):
                    self._make_mask(index, original.size, own_keys, context, out["mask"][row])

    def fingerprint(self) -> Fingerprint:
        steps = [stage.fingerprint() for stage in self._stages]
        image, source = str(self.spec["image"]), self.images.fingerprint()
        return {"steps": steps, "image": image, "source": source, **self._mask_options()}

    def _plan(self, request: Request, names: Collection[str]) -> Iterable[Fetch]:
        is_read = "image" in names or "mask" in names
        return plan_of(self.images, request, {"pixels", *names}) if is_read else ()

    def _recipe(self) -> Recipe | Table:
        """Store the result of the steps before the first random one, and run the rest on top."""
        count = len(list(itertools.takewhile(_is_fixed, self._steps)))
        inputs = [self._stages[:count], self.images]
        if count == len(self._steps):
            return Table(self, lambda: inputs)
        dtype, fields = self.spec["image"].dtype, self.images.fields
        count *= not self.images.has_masks  # A stored mask has no way to mark its fill.
        fixed = PerImage(self.images, self._steps[:count], dtype)
        raw = ImagesFrom(self.images, self.images.channels, fixed._results, fields)
        return Recipe(
            "images.singly",
            table=Table(raw, lambda: inputs),
            channels=self.images.channels,
            steps=self._steps[count:],
            dtype=dtype,
            first_stream=count,
            **self._mask_options(),
            **({} if fields == CLASS_LABEL else {"fields": fields}),
        )

    def _mask_options(self) -> dict[str, int]:
        return {"mask_fill": self._mask_fill} if self.images.has_masks else {}

    def _make_mask(
        self, index: int, size: Size, keys: list[Array], context: Context, target: Array
    ) -> None:
        """Take a mask through the steps that move pixels, with the draws that its image gets."""
        planes = masks.planes_of(self.images.mask(index, size, context))
        for stage, step, own in zip(self._stages, self._mask_steps, keys, strict=True):
            if step is not None:
                assert isinstance(stage, _Stage)
                draws, size = self._draw(index, stage, own, size, None)
                before, planes = planes, self._empty(index, len(planes), size)
                step._run(before[None], draws, planes[None])
        if size != target.shape:
            raise self._uneven(index, planes[0], target)
        masks.write_numbers(planes, self._mask_fill, target)

    def _uneven(self, index: int, image: Array, target: Array) -> Exception:
        """The error for a result unlike the first. After a user's callable, it is no damage."""
        cause = (
            f"This image comes out as {image.dtype}{image.shape}, but another as "
            f"{target.dtype}{target.shape}. Add a crop, or Resize((height, width))."
        )
        if isinstance(last := self._stages[-1] if self._stages else None, _Callables):
            name = callable_name(last.functions[-1])
            return ValueError(
                f"The transform {name} must give one shape and dtype. {cause} "
                f"[{self.describe(index)}]"
            )
        return DataError(cause, self.describe(index))

    def _image_field(self, dtype: DType) -> Field:
        is_ours = all(isinstance(step, Transform) for step in self._steps)
        if self._steps and is_ours and (size := unfixed(self._steps[-1])._fixed_size()):
            return Form("CHW", self.images.channels, size).field()

        def make(index: int) -> Arrays:
            return {"image": next(self._without_draws([index], shared_context()))}

        example = first_readable(make, len(self))["image"]
        if example.dtype != np.uint8:
            return Field(example.shape, dtype if example.dtype.kind == "f" else example.dtype)
        form = form_of(example.shape)
        return Field(example.shape, np.uint8) if form is None else form.field()

    def _without_draws(self, indices: Sequence[int], context: Context) -> Iterator[Array]:
        keys = [np.zeros(1, np.uint64)] * len(self._stages)
        images = self.images.each(indices, context)
        return (self._make(index, next(images), keys, context, None) for index in indices)

    def _results(self, indices: Sequence[int], context: Context) -> Iterator[LazyImage]:
        """The images after steps that draw nothing. They may still differ in size."""
        for planes in self._without_draws(indices, context):
            yield LazyImage(np.ascontiguousarray(planes.transpose(1, 2, 0)))

    def _make(
        self,
        index: int,
        original: LazyImage,
        keys: list[Array],
        context: Context,
        target: Array | None,
    ) -> Array:
        """Take an image through every stage, and return it with its channels first.

        Args:
            index: That image's index, for error messages.
            keys: One uint64 (1,) key for each stage.
            target: The result is written here if that needs no copy, and `target` is returned.
        """
        stages = self._stages
        if stages and isinstance(stages[0], _Stage) and isinstance(stages[0].action, Resampling):
            done, image = self._resize_first(index, original, keys, context, target)
        else:
            with context.stage("decode"):
                pixels = original.pixels()
            done, image = 0, pixels.transpose(2, 0, 1)
            # Pillow wants the pixels interleaved, as they are. Only kernels need true planes.
            if not (stages and isinstance(stages[0], _Callables)):
                image = Form("HWC", pixels.shape[2], original.size).planes(pixels[None])[0]
        for stage, stage_keys in zip(stages[done:], keys[done:], strict=True):
            if isinstance(stage, _Callables):
                image = stage.run(image, context)
                continue
            if image.dtype != np.uint8 or form_of(image.shape) is None:
                raise ValueError(
                    f"{stage.name} takes an image of bytes, but the callable before it returned "
                    f"{image.dtype}{image.shape}."
                )
            with context.stage(stage.name):
                draws, size = self._draw(index, stage, stage_keys, image.shape[1:], context)
                result = self._empty(index, len(image), size)
                stage.action._run(image[None], draws, result[None])
                image = result
        return image

    def _resize_first(
        self,
        index: int,
        original: LazyImage,
        keys: list[Array],
        context: Context,
        target: Array | None,
    ) -> tuple[int, Array]:
        """Decode, resize and crop in one, computing only what the crop keeps.

        Returns how many stages that covered, and their result.
        """
        first, second = self._stages[0], (*self._stages, None)[1]
        assert isinstance(first, _Stage)
        assert isinstance(first.action, Resampling)
        with context.stage(first.name):
            draws, size = self._draw(index, first, keys[0], original.size, context)
            box = tuple(first.action._boxes(draws, original.size, 1)[0].tolist())
            done, top, left, window, reach = 1, 0, 0, size, first.action._reach
            if isinstance(second, _Stage) and isinstance(second.action, WindowTransform):
                draws, cut = self._draw(index, second, keys[1], size, None)
                y, x = (corner.item() for corner in second.action._corners(draws, size, 1))
                if 0 <= y <= size[0] - cut[0] and 0 <= x <= size[1] - cut[1]:
                    done, top, left, window = 2, y, x, cut
                    second.record(draws, context)
            region = resample.region_read(box, size, (top, left), window, reach)
            with context.stage("decode"):
                pixels = original.pixels(region)
            channels = pixels.shape[2]
            is_last = done == len(self._stages)
            if target is None or not is_last or target.shape != (channels, *window):
                target = self._empty(index, channels, window)
            resample.resize(pixels, box, size, (top, left), reach, target)
        return done, target

    def _draw(
        self, index: int, stage: _Stage, keys: Array, size: Any, context: Context | None
    ) -> tuple[Arrays, Size]:
        """A stage's draws for an image of `size`, and the size of its result."""
        try:
            size_after = stage.action._size_after(size)
        except ValueError as error:
            raise DataError(str(error), self.describe(index)) from None
        draws = stage.step.draw(keys, _spec_of(size))
        if context is not None:
            stage.record(draws, context)
        return draws, size_after

    def _empty(self, index: int, channels: int, size: Size) -> Array:
        try:
            return np.empty((channels, *check_size(size)), np.uint8)
        except ValueError as error:
            raise DataError(str(error), self.describe(index)) from None


@dataclasses.dataclass(frozen=True)
class _Stage:
    """One of our transforms. `action` is the transform itself, and `step` may fix its draws."""

    step: Transform
    action: ByteTransform

    def __post_init__(self) -> None:
        self.step.outputs(_spec_of(self.action._fixed_size() or (1, 1)))

    @property
    def name(self) -> str:
        return type(self.action).__name__

    def record(self, draws: Arrays, context: Context) -> None:
        if context.draws is not None:
            context.record({f"{self.name}.{name}": values for name, values in draws.items()})

    def fingerprint(self) -> Any:
        return self.step.fingerprint()


@dataclasses.dataclass(frozen=True)
class _Callables:
    """The user's functions in a row. The first gets a Pillow image, and each other what it gave."""

    functions: list[Callable[[Any], Any]]

    def run(self, planes: Array, context: Context) -> Array:
        pillow = import_extra("PIL.Image", "images")
        value = pillow.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
        # The result is copied under the lock too: it may be an array that the function reuses.
        with user_code:
            for function in self.functions:
                name = callable_name(function)
                with context.stage(f"call {name}"), Blaming(name):
                    value = function(value)
            has_colour = isinstance(value, pillow.Image) and value.mode != "L"
            with Blaming(name):
                array = pixels_of(value) if has_colour else np.asarray(value).copy()
        axes = ("y", "x", "channel") if has_colour else ()
        if array.dtype.kind not in "biuf":
            raise ValueError(
                f"{callable_name(self.functions[-1])} must return a Pillow image, an array or a "
                f"tensor; it returned {type(value).__name__}."
            )
        form = form_of(array.shape, axes) if array.dtype == np.uint8 else None
        return array if form is None else form.planes(array[None])[0]

    def fingerprint(self) -> Any:
        return [callable_name(function) for function in self.functions]


def _is_fixed(step: Step) -> bool:
    """Whether a step draws nothing. A user's callable may always be random."""
    if not isinstance(step, Transform):
        return False
    action = unfixed(step)
    return not action._draw_for(np.zeros(1, np.uint64), action._fixed_size() or (1, 1))


@functools.lru_cache(maxsize=4096)
def _spec_of(size: Size) -> Spec:
    """Draws depend on an image's size, and not on its channels."""
    return {"image": Form("HW", 1, size).field()}
