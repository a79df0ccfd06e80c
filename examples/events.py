"""Train a small network on event frames: python examples/events.py [PATH DATASET]

Without a path, it trains on generated recordings in N-MNIST's layout.
"""

import sys

import torch
from torch import nn

import headrace as hr

TIME_BINS, SIZE, EPOCHS = 4, 24, 6


def main(path, dataset):
    options = {"dataset": dataset, "n_time_bins": TIME_BINS, "size": SIZE, "resize": "count"}
    train = hr.events.open(path, split="train", augment=["crop"], **options)
    test = hr.events.open(path, split="test", **options)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Flatten(1, 2),  # Time steps and polarities become channels.
        nn.Conv2d(2 * TIME_BINS, 16, 5, stride=2, padding=2),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (SIZE // 4) ** 2, len(train.classes)),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    batches = {"batch_size": 32, "fields": ("frames", "label"), "framework": "torch"}
    with hr.Loader(train, shuffle=True, **batches) as loader:
        for epoch in range(EPOCHS):
            total = 0.0
            for frames, labels in loader:
                loss = nn.functional.cross_entropy(model(frames), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item()
            print(f"epoch {epoch}: loss {total / len(loader):.4f}")
    model.eval()
    with hr.Loader(test, **batches) as loader, torch.no_grad():
        right = sum((model(frames).argmax(1) == labels).sum().item() for frames, labels in loader)
    print(f"test accuracy {right / len(test):.0%}")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(*sys.argv[1:])
    elif len(sys.argv) == 1:
        main(hr.sample_data("events/nmnist"), "nmnist")
    else:
        sys.exit(__doc__)
