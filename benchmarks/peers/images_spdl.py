"""ImageNet's chains in SPDL: FFmpeg decodes, crops and resizes, on the pipeline's threads."""

import random

import spdl.io
import torch
from PIL import Image
from spdl.pipeline import PipelineBuilder
from torchvision import transforms

from headrace.images.datasets.named import DATASETS

MEAN, STD = (
    255 * torch.tensor(values).view(3, 1, 1)
    for values in (DATASETS["imagenet"].mean, DATASETS["imagenet"].std)
)
EVALUATION = "scale=256:256:force_original_aspect_ratio=increase:flags=bilinear,crop=224:224"


def work(dataset, batch_size, training, threads, batches=2):
    """Work for `harness.rates`, and a function for one batch.

    Each turn has its own pipeline, or that would read ahead in the other contenders' turns.
    """
    paths = [path for path, _ in dataset.samples]
    shapes = {path: torch.empty(0, *Image.open(path).size[::-1]) for path in paths}

    def decode(path):
        steps = _training(shapes[path]) if training else EVALUATION
        packets = spdl.io.demux_image(path)
        return spdl.io.decode_packets(packets, filter_desc=f"{steps},format=pix_fmts=rgb24")

    def collate(frames):
        pixels = spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)
        return pixels.contiguous().float().sub_(MEAN).div_(STD)

    def run(count):
        builder = PipelineBuilder().add_source(random.sample(paths, count * batch_size))
        builder = builder.pipe(decode, concurrency=threads).aggregate(batch_size).pipe(collate)
        pipeline = builder.add_sink(2).build(num_threads=threads)
        with pipeline.auto_stop():
            return list(pipeline.get_iterator(timeout=60))

    return lambda: sum(map(len, run(batches * threads))), lambda: run(1)[0]


def _training(shaped):
    """FFmpeg's filter `hue` does three of the four colour changes, and leaves out contrast."""
    box = transforms.RandomResizedCrop.get_params(shaped, (0.08, 1), (3 / 4, 4 / 3))
    top, left, height, width = box
    hue, saturation, brightness = (random.uniform(-reach, reach) for reach in (36, 0.2, 1))
    y, x = (random.randrange(224) - 8 for _ in range(2))
    return ",".join(
        [
            f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear",
            *["hflip"] * random.randrange(2),
            f"hue=h={hue}:s={1 + saturation}:b={brightness}",
            f"drawbox={x}:{y}:16:16:black:fill",
        ]
    )
