"""Gives each episode a split, and remembers it so that no later version leaks it into another."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from playmill.captures.paths import pinned_split
from playmill.config.settings import SplitSettings
from playmill.model.records import Record, content_name
from playmill.storage.store import Store, remembered
from playmill.tables.columns import Array
from playmill.tables.hashing import draw

SPLITS = ("train", "dev", "test")
TRAIN = SPLITS.index("train")
UNPLACED = -1
_FEWEST_EPISODES_TO_SPLIT = 3


@dataclass(frozen=True)
class Episodes:
    path: str
    content: str
    samples: Array
    """For each episode of the recording."""


class SplitMemory(Record):
    splits_by_content: dict[str, list[int]] = {}
    content_by_path: dict[str, str] = {}

    @classmethod
    def load(cls, store: Store, settings: SplitSettings) -> "SplitMemory":
        return remembered(_memory_file(store, settings), cls)

    def save(self, store: Store, settings: SplitSettings) -> None:
        store.write_text(_memory_file(store, settings), self.model_dump_json())

    def recall(self, recording: Episodes) -> Array:
        """By content if the file has moved, and by path if it has changed."""
        known = self.splits_by_content
        earlier = known.get(recording.content) or known.get(self.content_by_path.get(recording.path, ""), [])
        splits = np.full(max(len(recording.samples), len(earlier)), UNPLACED, np.int8)
        splits[: len(earlier)] = earlier
        return splits


def assign_splits(
    recordings: Sequence[Episodes], memory: SplitMemory, settings: SplitSettings
) -> tuple[list[Array], SplitMemory]:
    """Each recording's split for each episode (`UNPLACED` if it has no sample), and the memory that holds them."""
    recalled = [memory.recall(recording) for recording in recordings]
    for recording, splits in zip(recordings, recalled, strict=True):
        if pin := pinned_split(recording.path):
            splits[:] = SPLITS.index(pin)
    # A file that has shrunk keeps the places of the episodes that it lost, in case they come back.
    present = [splits[: len(recording.samples)] for recording, splits in zip(recordings, recalled, strict=True)]

    sizes = np.concatenate([recording.samples for recording in recordings])
    if np.count_nonzero(sizes) >= _FEWEST_EPISODES_TO_SPLIT:
        ranks = np.concatenate([_seeded_ranks(recording, settings.seed) for recording in recordings])
        placed = _place_new(np.concatenate(present), sizes, ranks, settings)
        for splits, part in zip(present, np.split(placed, np.cumsum([len(each) for each in present])), strict=False):
            splits[:] = part

    updated = SplitMemory(
        splits_by_content=memory.splits_by_content
        | {
            recording.content: splits.tolist()
            for recording, splits in zip(recordings, recalled, strict=True)
            if (splits != UNPLACED).any()
        },
        content_by_path=memory.content_by_path | {recording.path: recording.content for recording in recordings},
    )
    for recording, splits in zip(recordings, present, strict=True):
        splits[splits == UNPLACED] = TRAIN
        splits[recording.samples == 0] = UNPLACED
    return present, updated


def shares(settings: SplitSettings) -> tuple[float, ...]:
    return 1 - settings.dev - settings.test, settings.dev, settings.test


def _seeded_ranks(recording: Episodes, seed: int) -> Array:
    return draw(np.arange(len(recording.samples)), "split", f"{seed}:{recording.content}")


def _place_new(splits: Array, sizes: Array, ranks: Array, settings: SplitSettings) -> Array:
    held = [int(sizes[splits == split].sum()) for split in range(len(SPLITS))]
    due = [share * int(sizes.sum()) for share in shares(settings)]
    wanted = [split for split, samples in enumerate(due) if samples]
    new = np.flatnonzero((splits == UNPLACED) & (sizes > 0))
    for position, episode in enumerate(new[np.argsort(ranks[new], kind="stable")].tolist()):
        empty = [split for split in wanted if not held[split]]
        # The last episodes are kept for the splits that would otherwise stay empty.
        candidates = empty if len(new) - position <= len(empty) else wanted
        splits[episode] = chosen = max(candidates, key=lambda split: due[split] - held[split])
        held[chosen] += int(sizes[episode])
    return splits


def _memory_file(store: Store, settings: SplitSettings) -> Path:
    return store.splits / f"{content_name(settings.dev, settings.test, settings.seed)}.json"
