"""Wraps a playmill dataset for PyTorch's `DataLoader`. Both classes work with spawned workers."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils import data as torch_data
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map  # `default_collate` documents it.

from playmill.loading.augment import Augment
from playmill.loading.dataset import USUAL_BUFFER_MB, Dataset, require_options, require_rank
from playmill.loading.mixing.mix import Mix, require_data

__all__ = ["IterableDataset", "MapDataset"]

Tensors = dict[str, Any]
_SAMPLES_READ_TOGETHER = 16
_IS_SET, _EPOCH, _START, _RANK, _WORLD_SIZE, _RECENT = range(6)
"""Indices into the tensor that `_Passes` shares with workers. From `_RECENT` on, it lists the recent epochs."""
_RECENT_PASSES = 64
_KEYS = 1 << 31
"""Packs an epoch and a key for one loop over the loader into one write, as `(epoch + 1) * _KEYS + key`."""


def _as_tensors(arrays: dict[str, Any]) -> Tensors:
    """Converts a sample or a batch to tensors. Text, which no tensor holds, becomes a `str` or a list of them."""
    return {
        name: values.tolist() if values.dtype.kind in "OUT" else torch.from_numpy(values)
        for name, values in zip(arrays, map(np.asarray, arrays.values()), strict=True)
    }


class _TextWindow(list[str]):
    """One sample's window of text. PyTorch would collate plain lists by step, and not by sample as it does tensors."""


default_collate_fn_map[_TextWindow] = lambda windows, **_: list(map(list, windows))


def _one_by_one(batch: Tensors) -> list[Tensors]:
    return [_as_a_sample(dict(zip(batch, sample, strict=True))) for sample in zip(*batch.values(), strict=True)]


def _as_a_sample(sample: Tensors) -> Tensors:
    return {name: _TextWindow(value) if isinstance(value, list) else value for name, value in sample.items()}


class MapDataset(torch_data.Dataset[Tensors]):
    """Wraps a playmill `Dataset` as a map-style PyTorch dataset, whose samples are dicts of tensors.

    It has no epochs, and so no augmentation. With video storage a random sample costs a whole clip, so
    `IterableDataset` is far quicker there.

    Args:
        data: A dataset from `open_dataset`.

    Example:
        ```python
        loader = DataLoader(MapDataset(playmill.open_dataset("store")), batch_size=64, shuffle=True)
        ```
    """

    def __init__(self, data: Dataset) -> None:
        if isinstance(data, Mix):
            raise TypeError("A mix draws by weights, and has no sample i: wrap it in IterableDataset.")
        require_data("MapDataset", data)
        self._data = data

    def __repr__(self) -> str:
        return f"MapDataset({self._data!r})"

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> Tensors:
        return _as_a_sample(_as_tensors(self._data[index]))

    def __getitems__(self, indices: list[int]) -> list[Tensors]:
        return _one_by_one(_as_tensors(self._data[indices]))


class IterableDataset(torch_data.IterableDataset[Tensors]):
    """Wraps a `Dataset` or a `Mix` as a shuffled, iterable PyTorch dataset.

    Each loop over it is the next epoch, until `set_epoch` is called. Batches keep their order with any number of
    workers. The order of single samples depends on that number. `Dataset.batches` explains the arguments that are not
    listed here.

    Args:
        data: A dataset from `open_dataset`, or a mix.
        batch_size: With it, the dataset yields whole batches, for `DataLoader(..., batch_size=None)`. Without it, the
            dataset yields single samples.
        rank: Which process this is. Default: the rank in `torch.distributed` when a loop begins.
        world_size: How many processes share an epoch. Default: as `torch.distributed` says then.

    Example:
        ```python
        dataset = IterableDataset(playmill.open_dataset("store"), batch_size=64)
        for batch in DataLoader(dataset, batch_size=None):
            frames = batch["frames"].float()
        ```
    """

    def __init__(
        self,
        data: Dataset | Mix,
        *,
        batch_size: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        balance: bool = False,
        weights: ArrayLike | Mapping[str, ArrayLike] | None = None,
        hide_map_prob: float = 0,
        augment: Augment | Mapping[str, Augment] | None = None,
        buffer_mb: float = USUAL_BUFFER_MB,
        consecutive: int = 0,
    ) -> None:
        require_data("IterableDataset", data)
        self._data, self._batch_size, self._rank, self._world_size = data, batch_size, rank, world_size
        size = _SAMPLES_READ_TOGETHER if batch_size is None else batch_size
        require_options(size, balance, weights, hide_map_prob, buffer_mb, consecutive)
        if consecutive and batch_size is None:
            raise ValueError("consecutive is about the rows of batches, so it needs batch_size.")
        if consecutive and isinstance(data, Mix):
            raise ValueError("consecutive follows the play of one dataset, so it cannot go with a mix.")
        if rank is not None and world_size is not None:
            require_rank(rank, world_size)
        options: dict[str, Any] = {"weights": weights, "augment": augment}
        options |= {"consecutive": consecutive} if consecutive else {}
        self._batches = partial(
            data.batches, size, seed=seed, balance=balance, hide_map_prob=hide_map_prob, buffer_mb=buffer_mb, **options
        )
        self._passes = _Passes()

    def __repr__(self) -> str:
        return f"IterableDataset({self._data!r}, batch_size={self._batch_size})"

    def set_epoch(self, epoch: int, *, start: int = 0) -> None:
        """Makes every later loop over the dataset give this epoch's order, until the next call.

        Args:
            epoch: The epoch's number.
            start: How many samples all the ranks together have already had in this epoch.

        Example:
            ```python
            dataset.set_epoch(checkpoint["epoch"], start=checkpoint["samples"])
            ```
        """
        self._passes.set_epoch(epoch, start)

    def __len__(self) -> int:
        place = self._with_given_rank(self._passes.place())
        samples = (len(self._data) - place.start) // place.world_size
        return -(-samples // (self._batch_size or 1))

    def __iter__(self) -> Iterator[Tensors]:
        # Not a generator, so that a pass counts from `iter(loader)` with any number of workers.
        return self._read(self._passes.begin())

    def _read(self, place: "_Place") -> Iterator[Tensors]:
        worker = get_worker_info()
        batches = self._batches(**self._with_given_rank(place)._asdict(), workers=1 if worker else None)
        for batch in map(_as_tensors, batches.share(worker.id, worker.num_workers) if worker else batches):
            yield from [batch] if self._batch_size else _one_by_one(batch)

    def _with_given_rank(self, place: "_Place") -> "_Place":
        rank = place.rank if self._rank is None else self._rank
        world_size = place.world_size if self._world_size is None else self._world_size
        require_rank(rank, world_size)
        return place._replace(rank=rank, world_size=world_size)


class _Place(NamedTuple):
    """Which part of which epoch a process is to read."""

    epoch: int
    start: int
    rank: int
    world_size: int


class _Passes:
    """Gives each pass (one loop over a `DataLoader`) its epoch and rank, the same in all of the worker processes.

    A `DataLoader` does not call the dataset in the training process when a pass begins. It forks or pickles a copy for
    each worker, and persistent workers keep theirs. So the training process notes each fork and each pickling, and what
    changes later lies in shared memory.
    """

    def __init__(self) -> None:
        self._shared = torch.zeros(_RECENT + _RECENT_PASSES, dtype=torch.int64)
        self._shared[_WORLD_SIZE] = 1
        self._owner = 0
        self._launches: Counter[int] = Counter()
        """How many readers each thread has started. One thread starts all the workers of a pass, in their order."""
        self._launching_thread = self._passes_begun_here = 0
        self._refresh()
        _all_passes.add(self)

    def set_epoch(self, epoch: int, start: int) -> None:
        self._refresh()
        self._shared[:_RANK] = torch.tensor([1, epoch, start])

    def place(self) -> _Place:
        """Returns the epoch and start that `set_epoch` last gave, or zeros, with the current rank and world size."""
        self._refresh()
        return _Place(*self._shared[_EPOCH:_RECENT].tolist())

    def begin(self) -> _Place:
        """Notes that this process starts a loop over the dataset, and returns the epoch, start and rank to read.

        The epoch is the one that `set_epoch` gave, or else one more than the last loop's.
        """
        if worker := get_worker_info():
            self._passes_begun_here += 1
        else:
            self._note_launch()
        first_launch = self._launches[self._launching_thread] - (worker.id if worker else 0)
        key = hash((self._launching_thread, first_launch, self._passes_begun_here)) % _KEYS
        place = self.place()
        return place if self._shared[_IS_SET] else place._replace(epoch=self._epoch_of(key))

    def _epoch_of(self, key: int) -> int:
        """Returns the epoch of the loop over the loader that `key` identifies, giving a new key the next epoch.

        Workers that race to add the same key write the same value, so this needs no lock.
        """
        recent: list[int] = self._shared[_RECENT:].tolist()
        if known := next((entry for entry in recent if entry and entry % _KEYS == key), None):
            return known // _KEYS - 1
        epoch = max(recent) // _KEYS
        self._shared[_RECENT + epoch % _RECENT_PASSES] = (epoch + 1) * _KEYS + key
        return epoch

    def _refresh(self) -> None:
        """Writes a training process's rank where its workers can read it. It does nothing in a worker."""
        if get_worker_info():
            return
        # Ranks that inherit one dataset from their launcher must not share its memory with each other.
        if self._owner != os.getpid() or not self._shared.is_shared():
            self._shared, self._owner = self._shared.clone().share_memory_(), os.getpid()
        group = torch.distributed
        if group.is_available() and group.is_initialized():
            self._shared[_RANK:_RECENT] = torch.tensor([group.get_rank(), group.get_world_size()])

    def _note_launch(self) -> None:
        if not get_worker_info():
            self._refresh()
            self._launching_thread = threading.get_ident()
            self._launches[self._launching_thread] += 1

    def __getstate__(self) -> dict[str, Any]:
        self._note_launch()
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _all_passes.add(self)


_all_passes: weakref.WeakSet[_Passes] = weakref.WeakSet()


def _note_a_fork() -> None:
    for passes in list(_all_passes):
        passes._note_launch()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(before=_note_a_fork)
