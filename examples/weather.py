"""Train a small convolutional forecast on gridded fields.

Usage: python examples/weather.py [FILES OR FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import headrace as hr
from headrace.weather import generate

EPOCHS, BATCH, CROP = 6, 8, 32


def train(path):
    raw = hr.weather.open(path)
    crop = [min(CROP, size) for size in raw.spec["x"].shape[1:]]
    source = hr.weather.open(path, stats=hr.statistics(raw), crop=crop, augment=True, fill_nan=0)
    channels = len(source.input_channels)
    change = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, padding_mode="replicate")
    optimizer = torch.optim.Adam(change.parameters(), 0.02)
    with hr.Loader(source, BATCH, shuffle=True, fields=("x", "y"), framework="torch") as loader:
        for epoch in range(EPOCHS):
            losses = []
            for x, y in loader:
                loss = nn.functional.mse_loss(x + change(x), y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    with tempfile.TemporaryDirectory() as folder:
        if len(sys.argv) == 1:
            generate.write_fourcastnet(Path(folder), {2018: 200}, channels=4, shape=(46, 90))
        train(sys.argv[1:] or Path(folder) / "train")


if __name__ == "__main__":
    main()
