"""Tells each pass over a PyTorch `DataLoader` its epoch and its rank, in whichever process it reads.

A `DataLoader` does not call the dataset in the training process when a pass begins. It forks or pickles a copy for
each worker, and persistent workers keep theirs. So the training process notes each fork and each pickling, and what
changes later lies in shared memory.
"""

import os
import threading
import weakref
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info

_IS_SET, _EPOCH, _START, _RANK, _WORLD_SIZE, _RECENT = range(6)
"""Positions in the shared memory. From `_RECENT` on, it has an entry for each recent pass."""
_RECENT_PASSES = 64
_KEYS = 1 << 31
"""A pass's entry is `count * _KEYS + key`, so that one write stores both. `count` is 1 for the first pass."""


class Place(NamedTuple):
    """Which part of which epoch a process is to read."""

    epoch: int
    start: int
    rank: int
    world_size: int


class Passes:
    """The state that one rank shares with its workers."""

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

    def place(self) -> Place:
        """Returns the current rank, and what `set_epoch` last said."""
        self._refresh()
        return Place(*self._shared[_EPOCH:_RECENT].tolist())

    def begin(self) -> Place:
        """Begins a pass in this process. Unless `set_epoch` has been called, it is the epoch after the last one."""
        if worker := get_worker_info():
            self._passes_begun_here += 1
        else:
            self._note_launch()
        first_launch = self._launches[self._launching_thread] - (worker.id if worker else 0)
        key = hash((self._launching_thread, first_launch, self._passes_begun_here)) % _KEYS
        place = self.place()
        return place if self._shared[_IS_SET] else place._replace(epoch=self._epoch_of(key))

    def _epoch_of(self, key: int) -> int:
        """Looks a pass up, or enters it. Workers that race to enter one pass write the same, so this needs no lock."""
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


_all_passes: weakref.WeakSet[Passes] = weakref.WeakSet()


def _note_a_fork() -> None:
    for passes in list(_all_passes):
        passes._note_launch()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(before=_note_a_fork)
