"""Decides the order of an epoch, and each rank's share of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from playmill.loading.augment import Augment
from playmill.tables.columns import Array
from playmill.tables.hashing import draw, uniform


@dataclass(frozen=True, kw_only=True, eq=False)
class Epoch:
    """The arguments of `Dataset.batches` that decide which samples come, in what order and how changed."""

    seed: int = 0
    epoch: int = 0
    rank: int = 0
    world_size: int = 1
    start: int = 0
    balance: bool = False
    weights: ArrayLike | None = None
    hide_map_prob: float = 0
    augment: Augment | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise ValueError(f"rank must be from 0 to world_size - 1, not {self.rank} of {self.world_size}.")
        if not 0 <= self.hide_map_prob <= 1:
            raise ValueError(f"hide_map_prob must be from 0 to 1, not {self.hide_map_prob}.")
        if self.balance and self.weights is not None:
            raise ValueError("Give balance or weights. For both, multiply your weights by data.labels.weight.")

    def order(self, ids: Array, weights: Array | None) -> Array:
        """Returns this rank's samples, as positions in `ids`. With weights they are drawn with replacement."""
        if not 0 <= self.start <= len(ids):
            raise ValueError(f"start counts the samples done, from 0 to {len(ids)}, not {self.start}.")
        if weights is None:
            everyone = np.argsort(draw(ids, "epoch", self.key))
        else:
            possible = np.flatnonzero(weights)
            ends, chances = np.cumsum(weights[possible]), uniform(np.arange(len(ids)), "balance", self.key)
            everyone = possible[np.searchsorted(ends[:-1], chances * ends[-1], side="right")]
        left = everyone[self.start :]
        return left[: len(left) - len(left) % self.world_size][self.rank :: self.world_size]

    @property
    def key(self) -> str:
        """The seed of every random draw in this epoch."""
        return f"{self.seed}:{self.epoch}"
