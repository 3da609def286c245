"""Compares the project's splits file with the store's ledger: what the file says of each entry, and what it lacks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import xxhash

from playmill.config.settings import SplitSettings
from playmill.merge.ledger import Ledger
from playmill.merge.marks import find_marked, marks_of
from playmill.merge.splits_file import Line, Lines, label_of, name_of, settings_in, split_in
from playmill.model.names import UNPLACED
from playmill.model.records import Record
from playmill.tables.columns import Array, highest_in

_KEY_DIGITS = 10
_NO_KEY = "-"

Matches = list[tuple[Line, int]]
"""Lines, each with an entry of the ledger that it is about."""


class FileUpdate(Record):
    """What publishing a merged set does to the splits file."""

    name_before: str
    name_after: str
    changes: list[tuple[str, int]]
    """Each new line, with the split of the line that it replaces, or `UNPLACED`."""
    label: str
    splits_after: dict[int, int]
    """The split that the file then gives each episode of the merged set, by its id."""

    def fits(self, lines: Lines, *, was_written: bool) -> bool:
        """Says whether merging again with these lines would give the same splits, and nothing more to write."""
        if name_of(lines) == (self.name_after if was_written else self.name_before):
            return True
        # Other stores add lines of their own, which cannot affect an episode that has a line.
        return all(UNPLACED < split == split_in(lines, (each, self.label)) for each, split in self.splits_after.items())


class SharedSplits:
    """The file's lines for one seed, matched to the entries of a ledger that already has this build's episodes."""

    def __init__(self, lines: Lines, ledger: Ledger, settings: SplitSettings) -> None:
        self._lines, self._ledger, self._label = lines, ledger, label_of(settings)
        entries = {episode_id: entry for entry, episode_id in enumerate(ledger.ids.tolist())}
        self._exact = [(line, entries[line.episode_id]) for line in lines.values() if line.episode_id in entries]
        self._unknown = [line for line in lines.values() if line.episode_id not in entries]
        others = map(settings_in, sorted({line.label for line in lines.values()} - {self._label}))
        self.other_settings = sorted(
            others,
            key=lambda each: (abs(each.dev - settings.dev) + abs(each.test - settings.test), each.by != settings.by),
        )
        """The other shares that the file has lines for, the nearest to this build's first."""

    def exact(self, settings: SplitSettings) -> Array:
        """Returns the split in each entry's own line for those settings, or `UNPLACED`."""
        return self.splits_by(self._exact, settings)

    def splits_by(self, matches: Matches, settings: SplitSettings) -> Array:
        """Returns the most held-out split that those matches give each entry under those settings, or `UNPLACED`."""
        label = label_of(settings)
        found = np.array([(entry, line.split) for line, entry in matches if line.label == label], np.int64)
        return highest_in(len(self._ledger.ids), *found.reshape(-1, 2).T)

    def relatives(self, family: Array, threads: int) -> Matches:
        """Matches the lines of episodes that this store never had to entries that are the same play.

        Those are grown or trimmed ones, and those of the same file, which other settings or another machine's video
        decoder may read as other steps.
        """
        if not self._unknown:
            return []
        by_id = defaultdict(list)
        for line in self._unknown:
            by_id[line.episode_id].append(line)
        marked = list(by_id.values())
        marks, lengths = [each[0].marks for each in marked], np.array([each[0].length for each in marked])
        pairs = find_marked(marks, lengths, self._ledger.index(threads), family)
        by_marks = [(line, entry) for row, entry in pairs.tolist() for line in marked[row]]
        return by_marks + self._with_equal("content_key", self._content_keys)

    def predecessors(self) -> Matches:
        """Matches the lines of episodes that this store never had to entries of their length, path and position."""
        return self._with_equal("path_key", self._path_keys) if self._unknown else []

    def update(
        self, splits: Array, splits_before: Array, pinned: Array, relatives: Matches, present: Array
    ) -> FileUpdate:
        """Works out what the file must gain. The arrays have each entry's split after this build and before it."""
        changed = {line.key: line for line in self._moved(splits, splits_before, pinned, relatives)}
        changed |= {line.key: line for line in self._missing(splits)}
        after = {**self._lines, **changed}
        return FileUpdate(
            name_before=name_of(self._lines),
            name_after=name_of(after),
            changes=[(str(line), split_in(self._lines, key)) for key, line in changed.items()],
            label=self._label,
            splits_after={each: split_in(after, (each, self._label)) for each in self._ledger.ids[present].tolist()},
        )

    def _moved(self, splits: Array, splits_before: Array, pinned: Array, relatives: Matches) -> Iterator[Line]:
        """Yields the file's lines whose split has to change, with the new split."""
        for line, entry in self._exact:
            # A pin holds under any shares, and other moves only under this build's.
            split = int(splits[entry] if line.label == self._label else pinned[entry])
            # Only the build that moves an episode towards train says so. Otherwise two stores whose pins disagree
            # would undo each other's lines without end.
            if split > line.split or split not in (UNPLACED, line.split, splits_before[entry]):
                yield line._replace(split=split)
        # Marks can agree by chance, so they take no other store's episode towards train.
        for line, entry in sorted(relatives, key=lambda match: pinned[match[1]]):
            if pinned[entry] > line.split:
                yield line._replace(split=int(pinned[entry]))

    def _missing(self, splits: Array) -> Iterator[Line]:
        """Yields a new line for each entry that has a split and no line."""
        ids, lengths = self._ledger.ids.tolist(), self._ledger.lengths.tolist()
        placed = np.flatnonzero((splits >= 0) & (self._ledger.lengths > 0)).tolist()
        if not (missing := [entry for entry in placed if (ids[entry], self._label) not in self._lines]):
            return
        by_content = {entry: key for key, entry in self._content_keys.items()}
        by_path = {entry: key for key, entry in self._path_keys.items()}
        for entry, marks in zip(missing, marks_of(self._ledger.index(threads=1), np.array(missing)), strict=True):
            keys = by_content.get(entry, _NO_KEY), by_path.get(entry, _NO_KEY)
            yield Line(ids[entry], self._label, int(splits[entry]), lengths[entry], *keys, marks)

    def _with_equal(self, field: Literal["content_key", "path_key"], entries: Mapping[str, int]) -> Matches:
        return [(line, entries[key]) for line in self._unknown if (key := getattr(line, field)) in entries]

    @cached_property
    def _content_keys(self) -> dict[str, int]:
        return self._keys(self._ledger.by_content)

    @cached_property
    def _path_keys(self) -> dict[str, int]:
        return self._keys(self._ledger.by_path)

    def _keys(self, recordings: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """Returns the recordings' entries by key. A key is a hash of a recording, a position in it and a length."""
        lengths = self._ledger.lengths.tolist()
        return {
            xxhash.xxh3_64_hexdigest(f"{recording} {position} {lengths[entry]}".encode())[:_KEY_DIGITS]: entry
            for recording, entries in recordings.items()
            for position, entry in enumerate(entries)
        }
