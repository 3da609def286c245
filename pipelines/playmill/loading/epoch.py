"""The order of an epoch, and each rank's share of it."""

from dataclasses import dataclass

import numpy as np

from playmill.merge.weights import ClassWeights
from playmill.tables.columns import Array
from playmill.tables.hashing import draw, hidden_maps


@dataclass(frozen=True, kw_only=True)
class Epoch:
    seed: int = 0
    epoch: int = 0
    rank: int = 0
    world_size: int = 1
    start: int = 0
    balance: bool = False
    hide_map_prob: float = 0

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise ValueError(f"rank must be from 0 to world_size - 1, not {self.rank} of {self.world_size}.")
        if not 0 <= self.hide_map_prob <= 1:
            raise ValueError(f"hide_map_prob must be from 0 to 1, not {self.hide_map_prob}.")

    def order(self, ids: Array, labels: Array | None) -> Array:
        """This rank's samples, as positions in `ids`."""
        if not 0 <= self.start <= len(ids):
            raise ValueError(f"start counts the samples done, from 0 to {len(ids)}, not {self.start}.")
        if labels is None:
            everyone = np.argsort(draw(ids, "epoch", self._key))
        else:
            ends = np.cumsum(ClassWeights([labels]).of(labels))
            chances = (draw(np.arange(len(ids)), "balance", self._key) >> np.uint64(11)) / 2**53
            everyone = np.searchsorted(ends[:-1], chances * ends[-1], side="right")
        left = everyone[self.start :]
        return left[: len(left) - len(left) % self.world_size][self.rank :: self.world_size]

    def hidden(self, ids: Array) -> Array:
        return hidden_maps(ids, self.hide_map_prob, self._key) if self.hide_map_prob else np.zeros(len(ids), bool)

    @property
    def _key(self) -> str:
        return f"{self.seed}:{self.epoch}"
