"""Seeded, made-up images in the real layouts, for tests, benchmarks and the demo.

Each class is a shape. It is drawn over a textured ground with the statistics of a photograph, so
that JPEG files have a realistic size and a model has something to learn.
"""

from __future__ import annotations

import gzip
import io
import itertools
import pickle
import struct
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Array
from headrace.core.source import Source
from headrace.images import opening
from headrace.images.formats import cifar

SHAPES = ("bar", "column", "cross", "diamond", "disc", "frame", "ring", "square", "star", "wedge")
# ImageNet's commonest sizes, as (height, width).
PHOTO_SIZES = ((375, 500), (375, 500), (333, 500), (500, 375), (500, 333), (334, 500))

_SAMPLE_SHAPES = ("cross", "disc", "ring")


def silhouettes(labels: Array, size: tuple[int, int], rng: np.random.Generator) -> Array:
    """bool (n, height, width): each label's shape, at a random place and scale."""
    count = len(labels)
    radius = rng.uniform(0.28, 0.4, (count, 1, 1)) * min(size)
    rows, columns = (np.arange(side) + 0.5 - side / 2 for side in size)
    shifts = rng.uniform(-0.2, 0.2, (2, count, 1, 1))
    all_y, all_x = rows[:, None] / radius + shifts[0], columns / radius + shifts[1]
    masks = np.empty((count, *size), bool)
    for shape in np.unique(labels % len(SHAPES)):
        chosen = labels % len(SHAPES) == shape
        masks[chosen] = _inside(SHAPES[shape], all_y[chosen], all_x[chosen])
    return masks


def photographs(
    labels: Array, size: tuple[int, int], rng: np.random.Generator, inside: Array | None = None
) -> Array:
    """uint8 (n, height, width, 3): bright shapes on a darker ground, both textured.

    Args:
        inside: The shapes, as `silhouettes` gives them. By default they are drawn here.
    """
    count = len(labels)
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1]))

    def texture(channels: int, falloff: float) -> Array:
        noise = rng.standard_normal((count, channels, *size), np.float32)
        weights = ((frequency + 1 / max(size)) ** -falloff).astype(np.float32)
        field = np.fft.irfft2(np.fft.rfft2(noise) * weights, size)
        return np.moveaxis(field / max(field.std(), 1e-6), 1, -1)

    ground, paint = (rng.uniform(low, low + 90, (count, 1, 1, 3)) for low in (30, 140))
    inside = silhouettes(labels, size, rng) if inside is None else inside
    pixels = np.where(inside[..., None], paint, ground)
    pixels += 24 * texture(1, 1.1) + 9 * texture(3, 1.4)
    images: Array = pixels.clip(0, 255).astype(np.uint8)
    return images


def write_idx(path: Path, values: Array) -> None:
    """Write a uint8 array as an IDX file, gzipped if the name says so."""
    data = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()
    path.write_bytes(gzip.compress(data, 1, mtime=0) if path.suffix == ".gz" else data)


def write_mnist(
    root: Path, train: int, test: int, *, name: str = "MNIST", suffix: str = "", seed: int = 0
) -> None:
    """Write both splits in `root/<name>/raw`. `suffix` may be ".gz"."""
    rng, folder = np.random.default_rng(seed), root / name / "raw"
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, count in (("train", train), ("t10k", test)):
        labels = rng.integers(0, 10, count, np.uint8)
        ink = rng.integers(160, 256, (count, 28, 28), np.uint8)
        images = ink * silhouettes(labels, (28, 28), rng)
        write_idx(folder / f"{prefix}-images-idx3-ubyte{suffix}", images)
        write_idx(folder / f"{prefix}-labels-idx1-ubyte{suffix}", labels)


def write_cifar(
    root: Path, train: int, test: int, *, classes: int = 10, binary: bool = True, seed: int = 0
) -> Path:
    """Write both splits of CIFAR-10 or CIFAR-100 below `root`; returns their folder."""
    rng = np.random.default_rng(seed)
    if classes == 10:
        kinds = [cifar.CIFAR10]
        folder = root / ("cifar-10-batches-bin" if binary else "cifar-10-batches-py")
    else:
        kinds = [cifar.CIFAR100_COARSE, cifar.CIFAR100]
        folder = root / ("cifar-100-binary" if binary else "cifar-100-python")
    folder.mkdir(parents=True, exist_ok=True)
    counts = dict.fromkeys(kinds[0].train, train // len(kinds[0].train)) | {kinds[0].test: test}
    for name, count in counts.items():
        fine = rng.integers(0, classes, count, np.uint8)
        rows = photographs(fine, cifar.SHAPE[1:], rng).transpose(0, 3, 1, 2).reshape(count, -1)
        labels = {f"{kind.prefix}labels": fine % len(kind.default_names) for kind in kinds}
        if binary:
            np.column_stack([*labels.values(), rows]).tofile(folder / f"{name}.bin")
        else:
            content = {"data": rows} | {key: values.tolist() for key, values in labels.items()}
            (folder / name).write_bytes(pickle.dumps(content, 4))
    names = {
        f"{kind.prefix}label_names": list(SHAPES)
        if classes == 10
        else [f"{SHAPES[label % 10]} {label // 10}" for label in range(len(kind.default_names))]
        for kind in kinds
    }
    if binary:
        for kind, listed in zip(kinds, names.values(), strict=True):
            (folder / kind.listed_names).write_text("\n".join(listed) + "\n\n")
    else:
        (folder / kinds[0].pickled_names).write_bytes(pickle.dumps(names, 4))
    return folder


def write_class_folders(
    folder: Path,
    each: int,
    *,
    classes: Sequence[str] = SHAPES,
    sizes: Sequence[tuple[int, int]] = PHOTO_SIZES,
    seed: int = 0,
) -> None:
    """Write `each` JPEG files for each class. Three in four have full chroma, as in ImageNet."""
    pillow, rng = import_extra("PIL.Image", "images"), np.random.default_rng(seed)
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            pixels = photographs(np.array([label]), sizes[int(rng.integers(len(sizes)))], rng)[0]
            chroma = "4:2:0" if number % 4 == 3 else "4:4:4"
            path = folder / name / f"image_{number + 1:04}.jpg"
            pillow.fromarray(pixels).save(path, quality=94, subsampling=chroma)


def demo(folder: Path) -> Source:
    """Write a small CIFAR-10 of shapes, and open its training split."""
    _sample(folder)
    return opening.open(folder, dataset="cifar10")


def _inside(shape: str, y: Array, x: Array) -> Array:
    """Whether each point is in a shape that just fits between -1 and 1."""
    round_distance, square_distance = np.hypot(y, x), np.maximum(abs(y), abs(x))
    in_square, thin = square_distance < 1, 0.3
    shapes: dict[str, Array] = {
        "bar": in_square & (abs(y) < thin),
        "column": in_square & (abs(x) < thin),
        "cross": in_square & (np.minimum(abs(y), abs(x)) < thin),
        "diamond": abs(y) + abs(x) < 1,
        "disc": round_distance < 1,
        "frame": in_square & (square_distance > 1 - thin),
        "ring": (round_distance < 1) & (round_distance > 1 - thin),
        "square": in_square,
        "star": in_square & (abs(abs(y) - abs(x)) < thin),
        "wedge": in_square & (2 * abs(x) < y + 1),
    }
    return shapes[shape]


def _sample(folder: Path) -> None:
    """2,000 training and 200 test images of ten shapes, in CIFAR-10's files."""
    write_cifar(folder, train=2000, test=200)


def _sample_folders(folder: Path) -> None:
    """Small JPEG files of three shapes, in class folders below `train/` and `val/`."""
    pillow = import_extra("PIL.Image", "images")
    for number, (shape, pixels, _) in enumerate(_sample_photos(18)):
        (own := folder / ("train" if number < 12 else "val") / shape).mkdir(
            parents=True, exist_ok=True
        )
        pillow.fromarray(pixels).save(own / f"{number:02}.jpg", quality=94)


def _sample_segmentation(folder: Path) -> None:
    """Twelve JPEG files in `images/`, with `masks/` and the table `labels.csv`."""
    pillow, rows = import_extra("PIL.Image", "images"), ["id,shape"]
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for number, (shape, pixels, inside) in enumerate(_sample_photos(12)):
        pillow.fromarray(pixels).save(folder / f"images/{number:02}.jpg", quality=94)
        mask = inside * np.uint8(1 + _SAMPLE_SHAPES.index(shape))
        pillow.fromarray(mask).save(folder / f"masks/{number:02}.png")
        rows.append(f"{number:02},{shape}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")


def _sample_shards(folder: Path) -> None:
    """Two WebDataset shards, each of six JPEG files and their `.cls` labels."""
    pillow, photos = import_extra("PIL.Image", "images"), enumerate(_sample_photos(12))
    for shard in range(2):
        with tarfile.open(folder / f"train-{shard:03}.tar", "w") as archive:
            for number, (shape, pixels, _) in itertools.islice(photos, 6):
                pillow.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=94)
                label = b"%d" % _SAMPLE_SHAPES.index(shape)
                for suffix, content in (("jpg", jpeg.getvalue()), ("cls", label)):
                    member = tarfile.TarInfo(f"{number:02}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def _sample_photos(count: int) -> Iterator[tuple[str, Array, Array]]:
    """Each shape in turn: its name, a photograph of it, and whether each pixel is inside it."""
    rng, size = np.random.default_rng(0), (96, 128)
    for shape in itertools.islice(itertools.cycle(_SAMPLE_SHAPES), count):
        labels = np.array([SHAPES.index(shape)])
        inside = silhouettes(labels, size, rng)
        yield shape, photographs(labels, size, rng, inside)[0], inside[0]


# What `headrace.sample_data` writes, by name.
SAMPLES = {
    "images": _sample,
    "images/folders": _sample_folders,
    "images/segmentation": _sample_segmentation,
    "images/shards": _sample_shards,
}
