"""Wraps a playmill dataset for PyTorch's `DataLoader`. Both classes work with spawned workers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils import data as torch_data

from playmill.loading.augment import Augment
from playmill.loading.dataset import Dataset, read_epoch, require_batch_size
from playmill.loading.epoch import Epoch
from playmill.loading.torch_passes import Passes, Place

__all__ = ["IterableDataset", "MapDataset"]

Tensors = dict[str, torch.Tensor]
_SAMPLES_READ_TOGETHER = 16


def _as_tensors(arrays: dict[str, Any]) -> Tensors:
    return {name: torch.from_numpy(np.asarray(values)) for name, values in arrays.items()}


def _one_by_one(batch: Tensors) -> list[Tensors]:
    return [dict(zip(batch, sample, strict=True)) for sample in zip(*batch.values(), strict=True)]


class MapDataset(torch_data.Dataset[Tensors]):
    """Gives samples by position, for PyTorch's own samplers."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> Tensors:
        return _as_tensors(self._data[index])

    def __getitems__(self, indices: list[int]) -> list[Tensors]:
        return _one_by_one(_as_tensors(self._data[indices]))


class IterableDataset(torch_data.IterableDataset[Tensors]):
    """Yields the epochs of `Dataset.batches`, which explains the arguments.

    Each pass is the next epoch, until `set_epoch` is called.
    With `batch_size` it yields whole batches, for `DataLoader(..., batch_size=None)`. Without, it yields samples.
    Batches keep their order with any number of workers. The order of single samples depends on that number.
    `rank` and `world_size` default to those of `torch.distributed` when a pass begins.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        batch_size: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        balance: bool = False,
        weights: ArrayLike | None = None,
        hide_map_prob: float = 0,
        augment: Augment | None = None,
    ) -> None:
        if batch_size is not None:
            require_batch_size(batch_size)
        self._data, self._batch_size, self._rank, self._world_size = data, batch_size, rank, world_size
        self._order = Epoch(seed=seed, balance=balance, weights=weights, hide_map_prob=hide_map_prob, augment=augment)
        self._passes = Passes()
        if rank is not None and world_size is not None:  # A pair that does not fit raises now.
            self._order_at(self._passes.place())

    def set_epoch(self, epoch: int, *, start: int = 0) -> None:
        """Makes every pass this epoch, until the next call.

        `start` counts the samples that all the ranks together have already had in this epoch.
        """
        self._passes.set_epoch(epoch, start)

    def __len__(self) -> int:
        order = self._order_at(self._passes.place())
        samples = (len(self._data) - order.start) // order.world_size
        return -(-samples // (self._batch_size or 1))

    def __iter__(self) -> Iterator[Tensors]:
        # Not a generator, so that a pass counts from `iter(loader)` with any number of workers.
        return self._read(self._passes.begin())

    def _read(self, place: Place) -> Iterator[Tensors]:
        worker = torch_data.get_worker_info()
        batches = read_epoch(
            self._data,
            self._batch_size or _SAMPLES_READ_TOGETHER,
            self._order_at(place),
            workers=1 if worker else None,
            share=slice(worker.id, None, worker.num_workers) if worker else slice(None),
        )
        for batch in map(_as_tensors, batches):
            yield from [batch] if self._batch_size else _one_by_one(batch)

    def _order_at(self, place: Place) -> Epoch:
        return replace(
            self._order,
            epoch=place.epoch,
            start=place.start,
            rank=place.rank if self._rank is None else self._rank,
            world_size=place.world_size if self._world_size is None else self._world_size,
        )
