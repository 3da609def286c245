"""Reconciles the project's splits file with the store's ledger: finds the split that a family has, and what to write.

The file's lines for this build's settings count most, and then the ledger. Lines for other shares only fill gaps, and
those splits then follow the change of shares, as the ledger's do.

The ledger has a hash of every step, which is too much for a file in Git. A line has *marks* instead, which are short
hashes of a few evenly spaced steps. A grown or trimmed episode is recognised by those.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.config.settings import SplitSettings
from playmill.merge.kinship import FEW, MOST_OCCURRENCES, Kinship
from playmill.merge.ledger import Ledger
from playmill.merge.splits_file import Line, Lines, label_of, name_of, settings_in, split_in
from playmill.model.names import UNPLACED
from playmill.model.records import Record
from playmill.steps.index import StepIndex
from playmill.tables.columns import Array, highest_in, mask_at, starts_of

_KEY_DIGITS = 10
_NO_KEY = "-"

Matches = list[tuple[Line, int]]
"""Lines, each with an entry of the ledger that it is about."""

_MOST_MARKS = 16
_MARK = np.dtype("<u4")
_MARK_BITS = 32
_DROPPED_BITS = np.uint64(64 - _MARK_BITS)
_ENOUGH_COMMON_MARKS = 4
_MARKS_AT_ONCE = 1024


class SplitsUpdate(Record):
    """What publishing a merged set does to the splits file."""

    ledger_before: str = ""
    """The name of the store's ledger when the set was made."""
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

    def __init__(self, lines: Lines, ledger: Ledger, settings: SplitSettings, in_store: Array) -> None:
        """Places the entries that only the file knows. `in_store` has the deal's splits as the last build left them."""
        self._lines, self._ledger, self._label, self._in_store = lines, ledger, label_of(settings), in_store
        self._deal = deal = ledger.deal(settings)
        entries = {episode_id: entry for entry, episode_id in enumerate(ledger.ids.tolist())}
        self._exact = [(line, entries[line.episode_id]) for line in lines.values() if line.episode_id in entries]
        self._unknown = [line for line in lines.values() if line.episode_id not in entries]
        self._relatives: Matches = []

        nearest_first = sorted(
            map(settings_in, sorted({line.label for line in lines.values()} - {self._label})),
            key=lambda each: (abs(each.dev - settings.dev) + abs(each.test - settings.test), each.by != settings.by),
        )
        self.settings = [*reversed(nearest_first), deal.settings, settings]
        """The settings that splits were dealt with. The later they are in this list, the more their splits count."""
        *others, self._of_ledger, self._of_build = range(len(self.settings))
        self._of_others = others[::-1]
        self._own_lines = self._splits_by(self._exact, self._of_build)
        self.in_file = self._own_lines.copy()
        """The split that each entry has from the file, or `UNPLACED`."""

        deal.splits = np.where((in_store < 0) & (self._own_lines >= 0), self._own_lines, deal.splits)
        self._dealt_with = np.select([self._own_lines >= 0, deal.splits >= 0], [self._of_build, self._of_ledger], -1)
        for number in self._of_others:
            self._take(np.where(deal.splits < 0, self._splits_by(self._exact, number), UNPLACED), number)

    def follow_file(self, kin: Kinship, threads: int) -> None:
        """Moves each family that the file has in another split, by a line of its own or else by a relative's."""
        if self._unknown:
            self._relatives = self._find_relatives(kin.family, threads)
        has_line = self._own_lines >= 0
        is_changed = has_line & (self._own_lines != self._in_store)
        self._take(np.where(is_changed, self._own_lines, UNPLACED), self._of_build)
        by_lines = kin.highest(np.where(has_line, self._deal.splits, UNPLACED))
        by_relatives = kin.highest(self._splits_by(self._relatives, self._of_build))
        splits = np.select([has_line, kin.any(is_changed), by_lines < 0], [UNPLACED, by_lines, by_relatives], UNPLACED)
        self._take(splits, self._of_build)

    def recall(self, kin: Kinship, inherited: Array) -> tuple[Array, Array]:
        """Returns the split of each entry's family, and the position of the settings that dealt it, or -1 for both.

        `inherited` has the split that each family gets from the episodes whose place it took in a file. After that
        come the lines of unknown episodes that had an entry's length, path and position.
        """
        at_path = [(line, self._by_path[line.path_key]) for line in self._unknown if line.path_key in self._by_path]
        best_first: list[tuple[Array, Array | int]] = [
            (kin.highest(self._deal.splits), kin.highest(self._dealt_with)),
            *((kin.highest(self._splits_by(self._relatives, number)), number) for number in self._of_others),
            (inherited, self._of_ledger),
            *((kin.highest(self._splits_by(at_path, number)), number) for number in (self._of_build, *self._of_others)),
        ]
        splits, numbers = zip(*best_first, strict=True)
        is_known = [each >= 0 for each in splits]
        return np.select(is_known, splits, UNPLACED), np.select(is_known, numbers, -1)

    def update(self, pinned: Array, present: Array) -> SplitsUpdate:
        """Works out what the file must gain, once the ledger has recorded this build's splits."""
        changed = {line.key: line for line in (*self._moved(pinned), *self._missing())}
        after = {**self._lines, **changed}
        return SplitsUpdate(
            name_before=name_of(self._lines),
            name_after=name_of(after),
            changes=[(str(line), split_in(self._lines, key)) for key, line in changed.items()],
            label=self._label,
            splits_after={each: split_in(after, (each, self._label)) for each in self._ledger.ids[present].tolist()},
        )

    def _take(self, splits: Array, number: int) -> None:
        """Puts splits from the file into the deal, as dealt with the settings at `number`."""
        is_given = splits >= 0
        self._deal.splits = np.where(is_given, splits, self._deal.splits)
        self.in_file[is_given] = splits[is_given]
        self._dealt_with[is_given] = number

    def _splits_by(self, matches: Matches, number: int) -> Array:
        """Returns the most held-out split that the matches give each entry under the settings at `number`, or -1."""
        label = label_of(self.settings[number])
        found = np.array([(entry, line.split) for line, entry in matches if line.label == label], np.int64)
        return highest_in(len(self._ledger.ids), *found.reshape(-1, 2).T)

    def _find_relatives(self, family: Array, threads: int) -> Matches:
        """Matches the lines of episodes that this store never had to entries that are the same play.

        Those are grown or trimmed ones, and those of the same file, which other settings or another machine's video
        decoder may read as other steps.
        """
        by_id = defaultdict(list)
        for line in self._unknown:
            by_id[line.episode_id].append(line)
        marked = list(by_id.values())
        marks, lengths = [each[0].marks for each in marked], np.array([each[0].length for each in marked])
        pairs = _find_marked(marks, lengths, self._ledger.index(threads), family)
        by_marks = [(line, entry) for row, entry in pairs.tolist() for line in marked[row]]
        entries = self._by_content
        return by_marks + [(line, entries[line.content_key]) for line in self._unknown if line.content_key in entries]

    def _moved(self, pinned: Array) -> Iterator[Line]:
        """Yields the file's lines whose split has to change, with the new split."""
        for line, entry in self._exact:
            # A pin holds under any shares, and other moves only under this build's.
            split = int(self._deal.splits[entry] if line.label == self._label else pinned[entry])
            # Only the build that moves an episode towards train says so. Otherwise two stores whose pins disagree
            # would undo each other's lines without end.
            if split > line.split or split not in (UNPLACED, line.split, self._in_store[entry]):
                yield line._replace(split=split)
        # Marks can agree by chance, so they take no other store's episode towards train.
        for line, entry in sorted(self._relatives, key=lambda match: pinned[match[1]]):
            if pinned[entry] > line.split:
                yield line._replace(split=int(pinned[entry]))

    def _missing(self) -> Iterator[Line]:
        """Yields a new line for each entry that has a split and no line."""
        ids, lengths, splits = self._ledger.ids.tolist(), self._ledger.lengths.tolist(), self._deal.splits
        placed = np.flatnonzero((splits >= 0) & (self._ledger.lengths > 0)).tolist()
        if not (missing := [entry for entry in placed if (ids[entry], self._label) not in self._lines]):
            return
        content_keys = {entry: key for key, entry in self._by_content.items()}
        path_keys = {entry: key for key, entry in self._by_path.items()}
        for entry, marks in zip(missing, _marks_of(self._ledger.index(threads=1), np.array(missing)), strict=True):
            keys = content_keys.get(entry, _NO_KEY), path_keys.get(entry, _NO_KEY)
            yield Line(ids[entry], self._label, int(splits[entry]), lengths[entry], *keys, marks)

    @cached_property
    def _by_content(self) -> dict[str, int]:
        return self._keys(self._ledger.by_content)

    @cached_property
    def _by_path(self) -> dict[str, int]:
        return self._keys(self._ledger.by_path)

    def _keys(self, recordings: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """Returns the recordings' entries by key. A key is a hash of a recording, a position in it and a length."""
        lengths = self._ledger.lengths.tolist()
        return {
            xxhash.xxh3_64_hexdigest(f"{recording} {position} {lengths[entry]}".encode())[:_KEY_DIGITS]: entry
            for recording, entries in recordings.items()
            for position, entry in enumerate(entries)
        }


class _Marked(NamedTuple):
    """The marks of some episodes, with a row for each episode and a column for each mark. A short one repeats some."""

    positions: Array
    values: Array
    is_rare: Array
    """Whether so few different episodes hold that step that it identifies them."""


def _marks_of(index: StepIndex, chosen: Array) -> list[bytes]:
    """Returns the marks of the chosen episodes of an index. A short episode has one for each step."""
    lengths, starts = index.lengths[chosen], index.starts[chosen]
    positions = np.where(lengths[:, None] < _MOST_MARKS, np.arange(_MOST_MARKS), _positions(lengths))
    values = _shortened(index.keys[starts[:, None] + np.minimum(positions, lengths[:, None] - 1)])
    return [row[:length].tobytes() for row, length in zip(values, lengths.tolist(), strict=True)]


def _find_marked(marks: Sequence[bytes], lengths: Array, index: StepIndex, family: Array) -> Array:
    """Returns pairs of a marked episode and an episode of the index that are the same play, as far as the marks show.

    The two are laid side by side at each step that equals a mark, and every mark that both then cover must agree.
    `family` has the family of each episode of the index.
    """
    positions = _positions(lengths)
    columns = np.where(lengths[:, None] < _MOST_MARKS, positions, np.arange(_MOST_MARKS))
    values = np.frombuffer(b"".join(marks), _MARK)[starts_of(np.minimum(lengths, _MOST_MARKS))[:-1, None] + columns]

    wanted = values.ravel()
    hits = index.locate(wanted, _MARK_BITS)
    here = _holder_counts(values, _shortened(index.keys[hits.places]), family[index.sequence_at(hits.places)])
    elsewhere = _holder_counts(values, wanted, np.arange(len(values)).repeat(_MOST_MARKS))
    marked = _Marked(positions, values, (here <= FEW) & (elsewhere <= FEW))

    matches, telling = [], np.flatnonzero(hits.counts <= MOST_OCCURRENCES)
    for some in np.split(telling, range(_MARKS_AT_ONCE, len(telling), _MARKS_AT_ONCE)):
        which, places = hits.pairs(some)
        offsets = places - positions.ravel()[which]
        matches.append(_agreeing(marked, index, which // _MOST_MARKS, index.sequence_at(places), offsets))
    rows, episodes, lies_within = np.unique(np.concatenate(matches), axis=0).T

    # A marked episode that many different ones hold or overlap is the game's own, such as an aborted opening.
    reaches_beyond = lies_within == 0
    is_the_games = _holder_counts(rows, rows[reaches_beyond], family[episodes[reaches_beyond]]) > FEW
    # The store that had the whole episode has already judged whatever lies within a part of it.
    is_a_part = mask_at(len(family), episodes[~reaches_beyond])[episodes]
    return np.column_stack([rows, episodes]).compress(~(reaches_beyond & (is_the_games | is_a_part)), axis=0)


def _agreeing(marked: _Marked, index: StepIndex, rows: Array, episodes: Array, offsets: Array) -> Array:
    """Tries each marked episode against an episode of the index, with its first step laid at the place in `offsets`.

    Returns a row for each match: the marked episode, the other one, and whether the other lies within the marked one.
    """
    first, last = index.starts[episodes, None], index.starts[episodes + 1, None] - 1
    places, values = offsets[:, None] + marked.positions[rows], marked.values[rows]
    is_covered = (places >= first) & (places <= last)
    agrees = (~is_covered | (_shortened(index.keys[places.clip(first, last)]) == values)).all(axis=1)
    lies_within = (places[:, 0] <= first[:, 0]) & (places[:, -1] >= last[:, 0])

    # One step, or a few of a game with few states, can be shared by chance.
    covered = np.sort(np.where(is_covered, values.astype(np.int64), -1), axis=1)
    different = np.count_nonzero(np.diff(covered, axis=1, prepend=-1), axis=1)
    is_telling = (is_covered & marked.is_rare[rows]).any(axis=1) | (different >= _ENOUGH_COMMON_MARKS)
    is_nested = lies_within | is_covered.all(axis=1)
    is_match = agrees & is_telling & (is_nested | (different > 1))
    return np.column_stack([rows, episodes, lies_within]).compress(is_match, axis=0)


def _holder_counts(wanted: Array, values: Array, holders: Array) -> Array:
    """Counts the different holders of each wanted value. `holders` has the holder of each of `values`."""
    held = np.unique(values.astype(np.uint64) << _DROPPED_BITS | holders.astype(np.uint64)) >> _DROPPED_BITS
    wanted = wanted.astype(np.uint64)
    return np.asarray(np.searchsorted(held, wanted, "right") - np.searchsorted(held, wanted, "left"))


def _positions(lengths: Array) -> Array:
    """Returns the steps at which episodes of these lengths are marked, from their first to their last."""
    return np.asarray((lengths[:, None] - 1) * np.arange(_MOST_MARKS) // (_MOST_MARKS - 1))


def _shortened(hashes: Array) -> Array:
    return (hashes >> _DROPPED_BITS).astype(_MARK)
