"""Applies a transform on the CPU, into memory that the caller owns."""

import numpy as np

from playmill.columns import Array
from playmill.normalize.picks import Picks
from playmill.normalize.program import Program
from playmill.recipes.transforms import Transform
from playmill.schema import Tensor


class Normalizer:
    def __init__(self, tensor: Tensor, transform: Transform) -> None:
        self.tensor, self.transform = tensor, transform
        if isinstance(transform.how, Program):
            from playmill.normalize.cpu import CpuBackend  # Numba takes half a second to import.

            self._backend = CpuBackend(transform.how)

    def fill(self, picks: Picks, out: Array) -> None:
        """`out` is C-contiguous, with room for one result for each pick."""
        how, rows = self.transform.how, out.reshape(len(picks), *self.transform.shape)
        if isinstance(how, Program):
            self._backend.fill(picks, rows)
            return
        start = 0
        for block, hidden in picks.blocks(self.tensor.shape, self.tensor.dtype):
            rows[start : start + len(block)] = how(block, hidden)
            start += len(block)

    def one(self, observation: Array) -> Array:
        stored = np.ascontiguousarray(observation, self.tensor.dtype)[None]
        out = np.empty(self.transform.shape, self.transform.dtype)
        self.fill(Picks(lambda _: stored, np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros(1, bool)), out)
        return out

    def blank(self) -> Array:
        """What comes before an episode's start: raw zeros, through the recipe."""
        return self.one(np.zeros(self.tensor.shape))
