"""Provides the helpers that T.E.D.D.'s training and driving scripts call."""
# ruff: noqa: N802, N803  The names are those that the scripts use.

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np

from playmill.sessions.motion import motion
from playmill.tedd.loading import require


def batch(iterable: Any, n: int = 1) -> Iterator[Any]:
    return (iterable[start : start + n] for start in range(0, len(iterable), n))


def nn_batchs(X: Any, y: Any, n: int = 1, sequence_size: int = 5) -> Iterator[tuple[Any, Any]]:
    require(len(X) == len(y) * sequence_size, f"X has {len(X)} rows, but {len(y)} labels need {sequence_size} each.")
    return zip(batch(X, n * sequence_size), batch(y, n), strict=True)


def evaluate(model: Any, X: Any, golds: Any, device: Any, batch_size: int) -> float:
    """Returns the accuracy of `model.predict`. X is a torch tensor."""
    import torch

    model.eval()
    with torch.no_grad():
        right = [
            np.equal(model.predict(frames.to(device)).tolist(), labels.tolist() if torch.is_tensor(labels) else labels)
            for frames, labels in nn_batchs(X, golds, batch_size)
        ]
    return float(np.concatenate(right).mean())


def mse(image1: Any, image2: Any) -> float:
    """Returns `playmill.motion` of two images. Unlike the original, it does not wrap around on uint8."""
    return motion(image1, image2)


mse_numpy = mse_cupy = mse


def printTrace(message: str) -> None:
    print(f"<{datetime.datetime.now()}> {message}")
