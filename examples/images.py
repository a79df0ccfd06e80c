"""Train a small convolutional network on augmented images, on the CPU.

python examples/images.py                  # generated shapes in CIFAR-10's layout
python examples/images.py ROOT cifar10     # or any other data set that images.open knows
"""

import itertools
import sys
from pathlib import Path

import torch
from torch import nn

import headrace as hr

STEPS, REPORT_EVERY, BATCH_SIZE, TEST_BATCHES = 200, 40, 64, 8


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def main(root: str | Path, dataset: str = "cifar10") -> None:
    train = hr.images.open(root, dataset=dataset)
    test = hr.images.open(root, dataset=dataset, split="test")
    options = {"shuffle": True, "fields": ("image", "label"), "framework": "torch"}

    torch.manual_seed(0)
    channels = train.spec["image"].shape[0]
    features = nn.Sequential(block(channels, 16), block(16, 32), block(32, 64))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, len(train.classes)))
    model = nn.Sequential(features, head)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)

    with hr.Loader(train, BATCH_SIZE, **options) as loader:
        batches = itertools.chain.from_iterable(itertools.repeat(loader))  # Epoch after epoch.
        total = 0.0
        for step, (images, labels) in enumerate(itertools.islice(batches, STEPS), 1):
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
            if step % REPORT_EVERY == 0:
                print(f"step {step}: loss {total / REPORT_EVERY:.3f}")
                total = 0.0

    model.eval()
    with hr.Loader(test, BATCH_SIZE, **options) as loader, torch.no_grad():
        hits = [model(x).argmax(1) == y for x, y in itertools.islice(loader, TEST_BATCHES)]
    print(f"test accuracy {torch.cat(hits).float().mean():.0%}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(*sys.argv[1:])
    else:
        main(hr.sample_data("images"))
