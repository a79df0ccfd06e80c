"""Predict six paths for each agent with a small attention model, from polylines.

python examples/motion_polylines.py [TRAINING FOLDER [VALIDATION FOLDER]]

A folder holds Waymo's Scenario records or Argoverse 2 scenarios.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import headrace as hr
from headrace.motion.generate import write_scenes

STEPS = 150
VALIDATION_BATCHES = 20
BATCH = 32
MODES = 6
WIDTH = 48
TYPICAL_METRES = 20
SAMPLES = {"representation": "polylines", "agents": "all", "max_agents": 8, "max_polylines": 24}


def layers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))


class Predictor(nn.Module):
    """Each agent and each polyline is a token. The target's token attends to them all."""

    def __init__(self, spec):
        super().__init__()
        self.agent = layers(np.prod(spec["agents"].shape[1:]), WIDTH)
        self.polyline = layers(np.prod(spec["polylines"].shape[1:]), WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 4, batch_first=True)
        self.paths = layers(WIDTH, MODES * spec["futures"].shape[1] * 2)

    def forward(self, batch):
        """(batch, modes, steps, 2) positions in the target's frame."""
        agents = self.agent(batch["agents"].flatten(2) / TYPICAL_METRES)
        polylines = self.polyline(batch["polylines"].flatten(2) / TYPICAL_METRES)
        tokens, target = torch.cat([agents, polylines], 1), agents[:, :1]
        valid = torch.cat([batch["agents_valid"].any(2), batch["polylines_valid"].any(2)], 1)
        context, _ = self.attention(target, tokens, tokens, key_padding_mask=~valid)
        return TYPICAL_METRES * self.paths(target + context).view(len(target), MODES, -1, 2)


def train(path):
    source = hr.motion.open(path, augment=["flip", "rotate"], **SAMPLES)
    model = Predictor(source.spec)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    with hr.Loader(source, BATCH, shuffle="block", framework="torch") as loader:
        epochs = itertools.chain.from_iterable(itertools.repeat(loader))
        for step, batch in enumerate(itertools.islice(epochs, STEPS + 1)):
            future, valid = batch["futures"][:, :1, :, :2], batch["futures_valid"][:, :1]
            errors = ((model(batch) - future).norm(dim=-1) * valid).sum(2) / valid.sum(2)
            loss = errors.min(1).values.mean()  # Only the best mode learns.
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if step % 30 == 0:
                print(f"step {step:3}  loss {loss.item():.2f} m")
    return model


@torch.no_grad()
def evaluate(model, path):
    source = hr.motion.open(path, **SAMPLES)  # `to_world` needs samples that are not augmented.
    averages, finals = [], []
    with hr.Loader(source, BATCH, framework="torch") as loader:
        for batch in itertools.islice(loader, VALIDATION_BATCHES):
            predicted, true = (
                hr.motion.to_world(points, batch["shift"], batch["yaw"])
                for points in (model(batch), batch["futures"][:, :1, :, :2])
            )
            distances = np.linalg.norm(predicted - true, axis=-1)
            for errors, valid in zip(distances, batch["futures_valid"][:, 0].numpy(), strict=True):
                averages.append(errors[:, valid].mean(1).min())
                finals.append(errors[:, valid][:, -1].min())
    print(f"minADE {np.mean(averages):.2f} m  minFDE {np.mean(finals):.2f} m, in world coordinates")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The other cores make samples.
    with tempfile.TemporaryDirectory() as folder:
        paths = sys.argv[1:] or [
            write_scenes(Path(folder, name), count, seed=seed, scenario=True, roads=2, agents=32)
            for name, count, seed in (("training", 24, 0), ("validation", 6, 100))
        ]
        evaluate(train(paths[0]), paths[-1])
