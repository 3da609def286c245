"""Finds, within today's episodes, the stretches of play that already have a split in the ledger or the splits file.

A stretch is a block or a whole episode. It is found by its *marks*, which are short hashes of 16 evenly spaced steps,
or else by its position in its file. The *owner* of a step is the number of the stretch that holds it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from playmill.merge.kinship import FEW
from playmill.merge.ledger import Deal, Ledger
from playmill.merge.shared_splits import MARK_BITS, key_of, mark_table, marks_of, shortened
from playmill.merge.splits_file import Line, Lines
from playmill.sessions.selection import Selected
from playmill.steps.index import StepIndex
from playmill.tables.columns import Array, mask_at
from playmill.timed.resampling import ROUNDING

NEW = -1
"""The owner of a step that no known stretch holds."""
_RARE_OCCURRENCES = 32
_MARKS_AT_ONCE = 4096
_SAME_LENGTH_SECONDS = 0.25  # Encoding a video again may add or drop a few frames at its end.
_MOST_EMPTY_EPISODES = 2  # An episode without steps has no line in the splits file.


class Stretch(NamedTuple):
    """A block or an episode to look for. One of `entry`, `lines` and `row` says where its split comes from."""

    length: int
    marks: bytes
    entry: int | None = None
    """Its number in the ledger."""
    lines: tuple[Line, ...] = ()
    """Its lines in the splits file, if the ledger lacks it."""
    row: int | None = None
    """Its first row among all the recordings' rows, if it is a new block of this build."""
    is_shared: bool = False
    """Whether the splits file has it."""


class DealtPlay:
    """Every stretch that has a split under this seed, in an order that is the same in every store."""

    def __init__(self, ledger: Ledger, deal: Deal, lines: Lines, threads: int) -> None:
        """Lists the stretches of the ledger and of `lines`, the content of the splits file."""
        self._ledger = ledger
        by_id = defaultdict(list)
        for line in lines.values():
            by_id[line.episode_id].append(line)
        entries = np.flatnonzero((deal.splits >= 0) & (ledger.lengths > 0))
        ids, lengths = ledger.ids.tolist(), ledger.lengths.tolist()
        found = {
            ids[entry]: Stretch(lengths[entry], marks, entry=entry)
            for entry, marks in zip(entries.tolist(), marks_of(ledger.index(threads), entries), strict=True)
        }
        entry_of = {episode_id: entry for entry, episode_id in enumerate(ids)}
        for episode_id, own in by_id.items():
            entry = entry_of.get(episode_id)
            theirs = tuple(own) if entry is None else ()
            found[episode_id] = Stretch(own[0].length, own[0].marks, entry=entry, lines=theirs, is_shared=True)
        self.stretches = [found[episode_id] for episode_id in sorted(found)]

        numbered = list(enumerate(self.stretches))
        self._by_entry = {each.entry: number for number, each in numbered}
        self._by_content = {line.content_key: number for number, each in numbered for line in each.lines}
        self._by_path = {line.path_key: number for number, each in numbered for line in each.lines}
        self._line_lengths = sorted({each.length for each in self.stretches if each.lines}, reverse=True)

    def owner_of(self, entry: int) -> int:
        """Returns the number of the stretch that is this entry of the ledger, or `NEW` if that has no split."""
        return self._by_entry.get(entry, NEW)

    def owners_by_position(self, recording: Selected, recognised: Array, seconds: Array | None) -> tuple[Array, bool]:
        """Returns the owner of each of a recording's steps, going by the blocks that its file or its path had.

        `recognised` has the owners that marks have found. If the steps are a video's frames, `seconds` has when each
        starts, and then when the last ends. The second result says whether the file has changed, and has another
        length.
        """
        steps = len(recognised)
        slack = 0 if seconds is None else _SAME_LENGTH_SECONDS * steps / seconds[-1]
        for owners, lengths, is_same_file in self._earlier_readings(recording, seconds):
            if not (stops := np.cumsum(lengths, dtype=np.int64)).any():
                continue
            # An unchanged file with another number of steps is read at another rate.
            scaled = np.rint(stops * (steps / stops[-1])) if is_same_file else stops
            found = np.array([*owners, NEW])[np.searchsorted(scaled, np.arange(steps), side="right")]
            is_known = (recognised != NEW) & (found != NEW)
            if is_same_file or (found == recognised)[is_known].all():
                return found, not is_same_file and abs(int(stops[-1]) - steps) > slack
        return np.full(steps, NEW), False

    def _earlier_readings(
        self, recording: Selected, seconds: Array | None
    ) -> Iterator[tuple[list[int], list[int], bool]]:
        """Yields the owners and the lengths of the file's blocks in order, and whether its content was the same."""

        def in_ledger(entries: list[int]) -> tuple[list[int], list[int]]:
            return [self.owner_of(each) for each in entries], self._ledger.lengths[entries].tolist()

        owners, lengths = in_ledger(self._ledger.by_content.get(recording.session.content, []))
        if any(owner != NEW for owner in owners):
            yield owners, lengths, True
        yield self._in_splits_file(recording)
        owners, lengths = in_ledger(self._ledger.by_path.get(recording.path, []))
        durations = self._ledger.seconds_by_path.get(recording.path, [])
        if seconds is not None and len(durations) == len(owners):
            lengths = _in_frames(durations, seconds)
        yield owners, lengths, False

    def _in_splits_file(self, recording: Selected) -> tuple[list[int], list[int], bool]:
        """Looks for another store's line at each position of the recording in turn. Its keys include the length."""
        owners, is_same_file, missed = [], False, 0
        for position in count():
            of_content, of_path = (
                [keys[key] for length in self._line_lengths if (key := key_of(name, position, length)) in keys]
                for name, keys in ((recording.session.content, self._by_content), (recording.path, self._by_path))
            )
            owners += (of_content or of_path)[:1]
            is_same_file |= bool(of_content)
            missed = 0 if of_content or of_path else missed + 1
            if missed > _MOST_EMPTY_EPISODES:
                break
        return owners, [self.stretches[owner].length for owner in owners], is_same_file


def _in_frames(durations: list[float], seconds: Array) -> list[int]:
    """Returns how many frames each of these stretches of time holds, if they are laid end to end over a video.

    `seconds` has when each frame starts, and then when the last ends. Past that, frames go on at their average rate.
    """
    ends, frames = np.cumsum(durations), len(seconds) - 1
    stops = np.searchsorted(seconds[:-1], ends - 2 * ROUNDING) + (ends - seconds[-1]).clip(min=0) * frames / seconds[-1]
    return [int(each) for each in np.diff(stops.astype(np.int64), prepend=0)]


def owners_by_marks(
    stretches: Sequence[Stretch], episodes: StepIndex, may_own: Callable[[Array, Array], Array] | None = None
) -> list[Array]:
    """Returns, for each episode of the index, the number of the stretch that holds each of its steps, or `NEW`.

    `may_own` is given numbers of stretches and of episodes, and says which of those pairs to consider.
    """
    owners = np.full(len(episodes.keys), NEW, np.int32)
    if stretches:
        numbers, sequences, starts, stops, wrong = _matches(stretches, episodes).T
        # Where stretches overlap, the best match wins, then one that the splits file has, and then the longest.
        is_shared = np.array([each.is_shared for each in stretches])[numbers]
        best_first = np.lexsort((numbers, starts - stops, ~is_shared, wrong))
        # Where a video shows each picture twice, a stretch also nearly matches one step further on.
        _, firsts = np.unique((numbers * len(episodes.starts) + sequences)[best_first], return_index=True)
        best_first = best_first[np.sort(firsts)]
        if may_own:
            best_first = best_first[may_own(numbers, sequences)[best_first]]
        for number, start, stop in np.column_stack([numbers, starts, stops])[best_first[::-1]].tolist():
            owners[start:stop] = number
    return np.split(owners, episodes.starts[1:-1])


def _matches(stretches: Sequence[Stretch], episodes: StepIndex) -> Array:
    """Lays each stretch over the episodes wherever a rare step equals one of its marks, and compares the other marks.

    Each match gives a row: the numbers of the stretch and of the episode, the start and the stop of their overlap in
    the index, and how many marks differ there.
    """
    lengths = np.array([each.length for each in stretches])
    positions, values = mark_table([each.marks for each in stretches], lengths)
    hits = episodes.locate(values.ravel(), MARK_BITS)
    rare, found = np.flatnonzero(hits.counts <= _RARE_OCCURRENCES), []
    for some in np.split(rare, range(_MARKS_AT_ONCE, len(rare), _MARKS_AT_ONCE)):
        which, places = hits.pairs(some)
        tries = [which // values.shape[1], episodes.sequence_at(places), places - positions.ravel()[which]]
        numbers, sequences, offsets = np.unique(tries, axis=1)
        starts = np.maximum(offsets, episodes.starts[sequences])
        stops = np.minimum(offsets + lengths[numbers], episodes.starts[sequences + 1])

        at, marks = offsets[:, None] + positions[numbers], values[numbers]
        is_covered = (at >= starts[:, None]) & (at < stops[:, None])
        agrees = is_covered & (shortened(episodes.keys.take(at, mode="clip")) == marks)
        wrong = np.count_nonzero(is_covered & ~agrees, axis=1)
        # A still screen is in many recordings, so only different marks count.
        agreeing = np.sort(np.where(agrees, marks.astype(np.int64), -1), axis=1)
        different = np.count_nonzero(np.diff(agreeing, axis=1, prepend=-1), axis=1)
        # A few marks may differ, as the last frames do in a video that was cut off and then finished.
        is_nested = stops - starts == np.minimum(lengths[numbers], episodes.lengths[sequences])
        is_sure = (different > np.maximum(wrong, FEW)) | (is_nested & (wrong == 0) & (different > 1))
        found.append(np.column_stack([numbers, sequences, starts, stops, wrong, is_sure])[is_sure | (wrong == 0)])

    table = np.concatenate(found)
    # Trimming may leave one mark of a block. That is enough if the block lies right beside another.
    _, sequences, starts, stops, _, is_sure = table.T
    is_inside = ~mask_at(len(episodes.keys) + 1, episodes.starts)
    has_neighbour = (np.isin(starts, stops) & is_inside[starts]) | (np.isin(stops, starts) & is_inside[stops])
    return np.asarray(table[(is_sure > 0) | has_neighbour, :-1])
