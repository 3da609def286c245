"""Accumulates the statistics that LeRobot's policies normalise with, a block of steps at a time."""

from typing import Any

import numpy as np
from PIL import Image

from playmill.tables.columns import Array

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_ROWS_FOR_QUANTILES, _LEAST_ROWS_FOR_QUANTILES, _MOST_VALUES_FOR_QUANTILES = 1 << 18, 1 << 8, 1 << 21
_LEVELS = np.arange(256) / 255
_LEAST_PIXEL_STD = 0.05
"""The floor on a colour channel's exported standard deviation. Dividing by less would amplify the video's noise."""


class PixelStatistics:
    """Accumulates the min, max, mean, std and quantiles of each channel of uint8 RGB frames, on a scale from 0 to 1."""

    def __init__(self) -> None:
        self._counts, self._frames = np.zeros((3, len(_LEVELS)), np.int64), 0

    def add(self, frames: Array) -> None:
        self._counts += np.reshape(Image.fromarray(frames.reshape(-1, *frames.shape[2:])).histogram(), (3, -1))
        self._frames += len(frames)

    def join(self, other: "PixelStatistics") -> None:
        self._counts += other._counts
        self._frames += other._frames

    def as_json(self) -> dict[str, Any]:
        shares = self._counts / self._counts.sum(axis=1, keepdims=True)
        mean, is_used = shares @ _LEVELS, self._counts > 0
        found = {
            "min": _LEVELS[is_used.argmax(axis=1)],
            "max": _LEVELS[::-1][is_used[:, ::-1].argmax(axis=1)],
            "mean": mean,
            "std": np.sqrt((shares * (_LEVELS - mean[:, None]) ** 2).sum(axis=1)).clip(_LEAST_PIXEL_STD),
        } | {name: _LEVELS[(shares.cumsum(axis=1) >= share).argmax(axis=1)] for name, share in _QUANTILES.items()}
        return {name: values.reshape(3, 1, 1).tolist() for name, values in found.items()} | {"count": [self._frames]}


class RowStatistics:
    """Accumulates a column's min, max, mean, std and quantiles, as blocks of its `total_rows` rows are added.

    The quantiles of a long or wide column come from a seeded sample of the rows.
    """

    def __init__(self, total_rows: int) -> None:
        self._total_rows, self._random = total_rows, np.random.default_rng(0)
        self._sample: list[Array] = []
        self._count = 0
        self._mean = self._squares = np.zeros(1)
        self._min, self._max = np.full(1, np.inf), np.full(1, -np.inf)

    def add(self, rows: Array) -> None:
        rows = rows.reshape(len(rows), -1).astype(np.float64)
        # Chan's formula joins this block's mean and variance to those of the rows before it.
        before, shift = self._count, rows.mean(axis=0) - self._mean
        self._count += len(rows)
        self._squares = self._squares + len(rows) * (rows.var(axis=0) + shift**2 * before / self._count)
        self._mean = self._mean + shift * len(rows) / self._count
        self._min, self._max = np.minimum(self._min, rows.min(axis=0)), np.maximum(self._max, rows.max(axis=0))
        wanted = _MOST_VALUES_FOR_QUANTILES // rows.shape[1]
        share = min(max(wanted, _LEAST_ROWS_FOR_QUANTILES), _MOST_ROWS_FOR_QUANTILES) / self._total_rows
        if len(kept := rows if share >= 1 else rows[self._random.random(len(rows)) < share]):
            self._sample.append(kept)

    def as_json(self) -> dict[str, Any]:
        found = {"min": self._min, "max": self._max, "mean": self._mean, "std": np.sqrt(self._squares / self._count)}
        quantiles = np.quantile(np.concatenate(self._sample), list(_QUANTILES.values()), axis=0, overwrite_input=True)
        found |= dict(zip(_QUANTILES, quantiles, strict=True))
        return {name: values.tolist() for name, values in found.items()} | {"count": [self._count]}
