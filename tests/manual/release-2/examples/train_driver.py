"""Train a small network on the demo's driving, and score it on the dev split.

playmill demo --no-ui
python examples/train_driver.py playmill-demo/store
"""

import argparse
from typing import Any

import torch
from torch import nn

import playmill

EPOCHS = 20


def network(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.AdaptiveAvgPool2d((27, 48)),
        nn.Conv2d(3, 16, kernel_size=3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 6 * 11, classes),
    )


def newest_frames(batch: dict[str, Any]) -> torch.Tensor:
    """Frames come as [batch, 5, 3, H, W], oldest first. In the demo, the newest is enough to tell the keys."""
    return torch.from_numpy(batch["frames"][:, -1]).float()


def train(data: playmill.Dataset, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = network(len(data.class_names))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for epoch in range(EPOCHS):
        for batch in data.batches(32, seed=seed, epoch=epoch, balance=True):
            loss = nn.functional.cross_entropy(model(newest_frames(batch)), torch.from_numpy(batch["label"]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on the demo's driving.")
    parser.add_argument("store", help="the demo's store, such as playmill-demo/store")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    model = train(playmill.open_dataset(args.store, "train"), args.seed)
    with torch.no_grad():
        score = playmill.evaluate(lambda batch: model(newest_frames(batch)), playmill.open_dataset(args.store, "dev"))
    print(f"dev samples: {score.samples}")
    print(f"accuracy: {score.accuracy:.3f}")
    print(f"commonest class: {score.commonest_share:.3f}")


if __name__ == "__main__":
    main()
