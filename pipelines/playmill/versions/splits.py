"""Reads the tables of one split of a version, or of all its splits end to end, as if they were one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from playmill.model.errors import SettingsError, suggestion
from playmill.model.names import CLIP, EPISODE_ROW, POSITION, SPLITS, UNPLACED, split_in_name
from playmill.tables.columns import Array, Columns, read_columns
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Manifest, Shard, Split, Version, require_split
from playmill.versions.tables import read_timeline

ALL = "all"


@dataclass(frozen=True)
class Splits:
    """The splits that a dataset is made of. A sample's *position* counts through them, in their order."""

    folder: Path
    manifest: Manifest
    names: tuple[str, ...]

    @classmethod
    def named(cls, folder: Path, manifest: Manifest, split: str) -> Self:
        """Returns one split, or for "all" each that has samples. Raises if the split is unknown or empty."""
        if split == ALL:
            return cls(folder, manifest, tuple(name for name in SPLITS if manifest.samples[name]))
        require_split_name(split)
        require_split(folder, manifest, split)
        return cls(folder, manifest, (split,))

    @property
    def _stored(self) -> list[Split]:
        return [self.manifest.splits[name] for name in self.names]

    @property
    def samples(self) -> int:
        return sum(each.samples for each in self._stored)

    @property
    def shards(self) -> list[Shard]:
        return [shard for each in self._stored for shard in each.shards]

    @property
    def last_observations(self) -> list[Shard]:
        return [shard for each in self._stored for shard in each.last_observations]

    def label_files(self) -> list[Path]:
        """Returns the label tables' files, each checked against its checksum."""
        return [checked_path(self.folder, each.labels) for each in self._stored]

    def column(self, name: str) -> Array:
        """Reads one column of the label tables."""
        return _joined([read_columns(file, [name])[name] for file in self.label_files()])

    def timeline(self) -> tuple[Columns, Array]:
        """Returns what `read_timeline` does, with positions that count through the splits."""
        version, parts, lasts = Version(self.folder, self.manifest), list[Columns](), np.empty(0, np.int64)
        samples = last_observations = 0
        for name, stored in zip(self.names, self._stored, strict=True):
            steps, own_lasts = read_timeline(version, name)
            if not parts:
                lasts = own_lasts.astype(np.int64)
            elif not self.manifest.episodes:  # Without that table, each split numbers its episodes from 0.
                steps[EPISODE_ROW] = steps[EPISODE_ROW] + len(lasts)
                lasts = np.append(lasts, own_lasts)
            else:
                rows = np.unique(steps[EPISODE_ROW])
                lasts[rows[lasts[rows] >= 0]] += last_observations
            parts.append(steps | {POSITION: steps[POSITION] + np.int64(samples)} if samples else steps)
            samples += stored.samples
            last_observations += sum(shard.samples for shard in stored.last_observations)
        return {name: _joined([each[name] for each in parts]) for name in parts[0]}, lasts

    def in_order_of_play(self, name: str) -> Array:
        """Reads one column of the timeline files. Clips are numbered on from one split to the next."""
        parts = list[Array]()
        for stored in self._stored:
            assert stored.timeline
            values = read_columns(checked_path(self.folder, stored.timeline), [name])[name]
            parts.append(values + (np.int64(parts[-1].max()) + 1) if name == CLIP and parts else values)
        return _joined(parts)


def require_split_name(split: str) -> None:
    if split not in (known := (*SPLITS, ALL)):
        meant = split_in_name(split)
        advice = suggestion(split.lower(), known) if meant == UNPLACED else f"Did you mean {SPLITS[meant]}? "
        raise SettingsError(f"There is no split {split!r}. {advice}Choose from {', '.join(known)}.")


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
