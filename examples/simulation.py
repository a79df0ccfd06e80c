"""Train a small surrogate of the shallow-water solver, then roll it out against the solver.

Usage: python examples/simulation.py [FOLDER WITH A MATTFLOW RUN]
"""

import sys

import numpy as np
import torch
from torch import nn

import headrace as hr

EPOCHS, BATCH, ROLLOUT_STEPS = 5, 16, 10


class Surrogate(nn.Module):
    """Predicts the change to the newest frame. Its two convolutions use up the two ghost cells."""

    def __init__(self, source):
        super().__init__()
        self.channels = len(source.variables)
        self.normalizer = source.normalizer
        self.layers = nn.Sequential(
            nn.Conv2d(source.spec["x"].shape[0], 24, 3), nn.GELU(), nn.Conv2d(24, self.channels, 3)
        )
        nn.init.zeros_(self.layers[-1].weight)
        nn.init.zeros_(self.layers[-1].bias)

    def forward(self, x):
        newest = x[:, : self.channels, 2:-2, 2:-2]
        return self.normalizer.inverse(newest + self.layers(x))


def train(source):
    model = Surrogate(source)
    optimizer = torch.optim.Adam(model.parameters())
    with hr.Loader(source, BATCH, shuffle=True, fields=("x", "y"), framework="torch") as loader:
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, EPOCHS * len(loader))
        for epoch in range(EPOCHS):
            losses = []
            for x, y in loader:
                loss = nn.functional.l1_loss(model(x), y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                losses.append(loss.item())
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")
    return model


@torch.no_grad()
def roll_out(model, source, path):
    """Feed predictions back in, and compare them with the frames that the solver stored."""
    truth = hr.simulation.open(path, split="test", ghost=0, target_steps=ROLLOUT_STEPS)
    some = truth.subset(slice(None, None, max(1, len(truth) // BATCH)))
    with hr.Loader(some, len(some), fields=("x", "y"), framework="torch") as loader:
        frames, future = next(iter(loader))
    start = frames[:, : model.channels]
    for step, solved in enumerate(future.split(model.channels, dim=1), 1):
        predicted = model(source.normalizer(source.padding(frames)))
        frames = torch.cat([predicted, frames[:, : -model.channels]], dim=1)
        error, unmoved = ((guess - solved).abs().mean() for guess in (predicted, start))
        print(f"rollout step {step:2}: error {error:.4f}, against {unmoved:.4f} for no change")


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    path = sys.argv[1] if len(sys.argv) > 1 else hr.sample_data("simulation/long")
    source = hr.simulation.open(path, normalize="channelwise_train_ds")
    roll_out(train(source), source, path)


if __name__ == "__main__":
    main()
