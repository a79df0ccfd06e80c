"""Predict where agents drive, from rasters drawn while training.

python examples/motion.py [FOLDER OF TFRECORD FILES]
"""

import itertools
import sys

import torch
from torch import nn

import headrace as hr

STEPS = 100
SIZE = 64
FUTURE_STEPS = 80
TYPICAL_METRES = 20


def train(path):
    source = hr.motion.open(
        path, agents="all", layout="CHW", dtype="float32", size=SIZE, metres_per_pixel=1.0
    )
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The other cores draw rasters.
    model = nn.Sequential(
        nn.Conv2d(25, 16, 4, stride=4),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 16, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * (SIZE // 8) ** 2, FUTURE_STEPS * 2),
        nn.Unflatten(1, (FUTURE_STEPS, 2)),
    )
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    fields = ("raster", "gt_marginal", "future_val_marginal")
    with hr.Loader(source, 48, shuffle="block", fields=fields, framework="torch") as loader:
        epochs = itertools.chain.from_iterable(itertools.repeat(loader))
        for step, (raster, future, valid) in enumerate(itertools.islice(epochs, STEPS + 1)):
            errors = (TYPICAL_METRES * model(raster) - future).norm(dim=-1)
            loss = (errors * valid).sum() / valid.sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if step % 20 == 0:
                print(f"step {step:3}  loss {loss.item():.2f} m")


if __name__ == "__main__":
    train(sys.argv[1] if len(sys.argv) > 1 else hr.sample_data("motion"))
