"""Divides long episodes of continuous capture into *blocks*, which get their splits as if each were an episode.

Play that has been dealt keeps its blocks, wherever it now lies: `dealt_play` finds it. Only new play is divided, so
growing, trimming or another `split.block_seconds` moves no step. `parts` later joins the neighbours of one split again.
A near copy is divided where its original is, which `near_blocks` finds.

Every frame of a screen recording's video counts as a step here, and in the ledger. Its rows show only some frames, and
those of a trimmed copy may show others. A block's rows are those that show one of its frames.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playmill.config.settings import SplitSettings
from playmill.merge.dealt_play import NEW, DealtPlay, Stretch, owners_by_marks
from playmill.merge.ledger import Ledger
from playmill.merge.near_blocks import owners_by_signatures
from playmill.merge.rows import step_mask
from playmill.merge.shared_splits import marks_of
from playmill.merge.signed_rows import SignedRows
from playmill.merge.splits_file import Lines
from playmill.model.errors import SettingsError, counted
from playmill.model.messages import Message
from playmill.model.names import EPISODE, STEP_HASH, TIME
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session, read_rows, read_video_frames
from playmill.steps.index import StepIndex
from playmill.steps.signatures import Signatures
from playmill.storage.store import Store
from playmill.tables.columns import Array, starts_of
from playmill.timed.resampling import ROUNDING, TIE

GAP_SECONDS = 3.0
_GAPS_IN_A_BLOCK = 4  # A gap takes at most this part of a block.
_DEFAULT_BLOCKS = 10
_SHORTEST_DEFAULT_SECONDS, _LONGEST_DEFAULT_SECONDS = 12.0, 120.0
_SHORT_SESSION_SECONDS = 150.0
_SMALL_SHARE = 0.05
_LEAST_SECONDS_TO_SHARE = 60.0
_FAR_OVER_A_SHARE = 2


class Block(NamedTuple):
    """One of the two or more blocks of an episode. Rows are counted through all the recordings."""

    first_row: int
    gap_stop: int | None
    """Where the gap at this block's start ends, if the block before gets another split. None for the first block."""
    source: Stretch | None
    """The play whose split this block takes, since it is a copy, a part or a longer version of that."""


class Division(NamedTuple):
    blocks: list[Block]
    warnings: list[Message]
    moves: list[Message]
    """Warnings that steps may have changed split since the last version."""
    video_frames: dict[int, Array]
    """The hashes of the video's frames in each block or undivided episode of a screen recording, by its first row."""

    @property
    def breaks(self) -> Array:
        """The rows at which a block starts within an episode."""
        return np.array([each.first_row for each in self.blocks if each.gap_stop is not None], np.int64)


class _Span(NamedTuple):
    """The steps of one block, or of a whole episode, and the known stretch of play that holds them."""

    start: int
    stop: int
    owner: int


@dataclass
class _Episode:
    """The steps of one episode that may be divided."""

    rows: Array
    """Each step's row among all the recordings' rows, and then the row after the episode.

    For a video's frame, this is the first row that shows it or a later frame.
    """
    first_row: int
    hashes: Array
    seconds: Array
    """When each step starts, counted from the first, and then when the last ends."""
    is_from_events: bool
    has_video_frames: bool = False
    block_seconds: float = math.inf
    gap_seconds: float = GAP_SECONDS
    owners: Array = field(init=False)
    """For each step, the number of the known stretch of play that holds it, or `NEW`."""

    @property
    def duration(self) -> float:
        return float(self.seconds[-1])

    @property
    def has_new_play(self) -> bool:
        return bool((self.owners == NEW).any())

    def rows_of(self, span: _Span) -> tuple[int, int]:
        return int(self.rows[span.start]), int(self.rows[span.stop])

    @cached_property
    def _possible_starts(self) -> Array:
        """The steps at which a block may start: each differs from the one before, and neither is common.

        A still screen is thus never divided, and every block has a step at each end by which it can be found again.
        """
        _, which, counts = np.unique(self.hashes, return_inverse=True, return_counts=True)
        is_rare = (counts <= 2 * np.median(counts))[which]
        return 1 + np.flatnonzero(is_rare[1:] & is_rare[:-1] & (which[1:] != which[:-1]))

    def blocks(self) -> list[_Span]:
        """Returns the blocks that have rows. New play first fills up the block before it."""
        edges = [0, *(1 + np.flatnonzero(np.diff(self.owners))).tolist(), len(self.owners)]
        blocks = [(0, int(self.owners[0]))]
        for start, stop in pairwise(edges):
            owner = int(self.owners[start])
            if owner == NEW:
                while (step := self._next_start(blocks[-1][0], start, stop)) is not None:
                    blocks.append((step, NEW))
            elif blocks == [(0, NEW)] and self.seconds[start] < self.block_seconds / 2:
                blocks = [(0, owner)]
            elif owner != blocks[-1][1]:
                last_start, last_owner = blocks[-1]
                blocks.append((self._start_with_gap(last_start, start) if last_owner == NEW else start, owner))
        spans = (_Span(start, stop, owner) for (start, owner), (stop, _) in pairwise([*blocks, (edges[-1], NEW)]))
        return [each for each in spans if self.rows[each.start] < self.rows[each.stop]]

    def _next_start(self, last_start: int, start: int, stop: int) -> int | None:
        """Returns the step of the new play `start:stop` at which the block after the one from `last_start` begins."""
        seconds, length = self.seconds, self.block_seconds
        earliest = max(start, last_start + 1, int(np.searchsorted(seconds, seconds[last_start] + length - TIE)))
        if earliest >= stop:
            return None
        found = self._possible_starts[np.searchsorted(self._possible_starts, earliest) :][:1].tolist()
        if not found or found[0] >= stop:
            return None
        # A short tail stays with the last block, unless the file has grown by so many that the block is twice as long.
        is_short = seconds[stop] - seconds[found[0]] < length / 2 - TIE
        is_full = last_start < start and seconds[start] - seconds[last_start] >= 2 * length
        return None if is_short and not is_full else int(found[0])

    def _start_with_gap(self, last_start: int, start: int) -> int:
        """Returns where a block should begin, if its known play begins at `start`, after new play from `last_start`.

        The gap must lie in the new play. A trimmed copy may have published the known play from its very first step.
        """
        seconds, starts = self.seconds, self._possible_starts
        earliest, latest = seconds[last_start] + self.gap_seconds, seconds[start] - self.gap_seconds
        fitting = starts[(earliest - TIE <= seconds[starts]) & (seconds[starts] <= latest + TIE)]
        return int(fitting[-1]) if len(fitting) else start

    def gap_stop(self, step: int) -> int:
        """Returns the row at which a gap that begins at `step` ends, or else the episode's end."""
        next_row = np.searchsorted(self.rows, self.rows[step], side="right")
        later = max(next_row, np.searchsorted(self.seconds, self.seconds[step] + self.gap_seconds - TIE))
        return int(self.rows[min(later, len(self.hashes))])


def divide(
    store: Store,
    selected: Sequence[Selected],
    settings: SplitSettings,
    ledger: Ledger,
    lines: Lines,
    signed: SignedRows,
    threads: int,
) -> Division:
    """Divides the recordings' long episodes into blocks, keeping the blocks that `ledger` and the splits file know.

    Raises SettingsError if `split.block_seconds` is set and no recording has times.
    """
    deal, warnings = ledger.deal(settings), list(_untimed_warnings(selected, settings))
    divides_all = bool(settings.block_seconds) or deal.has_blocks
    first_rows = starts_of([each.session.rows for each in selected]).tolist()
    timed = [
        (each, _episodes_of(store, each.session, first_row))
        for each, first_row in zip(selected, first_rows, strict=False)
        if _is_timed(each.session) and (divides_all or each.session.conventions.is_from_events)
    ]
    video_frames = {each.first_row: each.hashes for _, own in timed for each in own if each.has_video_frames}
    recordings = [(each, own) for each, own in timed if not each.session.conventions.group]
    episodes = [episode for _, own in recordings for episode in own]
    if not episodes:
        return Division([], warnings, [], video_frames)
    is_first_deal = not (deal.splits >= 0).any() and not ledger.undealt().any()
    _choose_lengths(episodes, settings, sum(each.session.episodes for each in selected), is_first_deal=is_first_deal)

    index = StepIndex.of([each.hashes for each in episodes])
    dealt = DealtPlay(ledger, deal, lines, threads)
    for episode, owners in zip(episodes, owners_by_marks(dealt.stretches, index), strict=True):
        episode.owners = owners
    guesses = [(each.path, own, _own_by_position(each, own, dealt)) for each, own in recordings]
    _own_by_signatures(episodes, dealt, ledger, signed)
    guessed = [(path, own) for path, own, guess in guesses if guess and _take_guess(own, guess)]
    stretches = [*dealt.stretches, *_align_new_copies(episodes, index, len(dealt.stretches))]
    stretches += _align_new_near_copies(episodes, signed, len(stretches))

    blocks = []
    for path, episode in ((each.path, episode) for each, own in recordings for episode in own):
        spans = episode.blocks()
        if episode.has_video_frames:
            _note_seconds(ledger, path, episode, spans)
        for number, (start, stop, owner) in enumerate(spans):
            first_row = int(episode.rows[start]) if number else episode.first_row
            if len(spans) > 1:
                gap_stop = episode.gap_stop(start) if number else None
                blocks.append(Block(first_row, gap_stop, source=None if owner == NEW else stretches[owner]))
            if episode.has_video_frames:
                video_frames[first_row] = episode.hashes[start:stop]
    if settings.block_seconds != deal.settings.block_seconds and (deal.splits >= 0).any():
        text = (
            "split.block_seconds has changed, and applies only to new play, so that no step changes split. "
            "To divide and deal everything afresh, change split.seed."
        )
        warnings.append(Message("blocks_kept", text))
    deal.has_blocks = divides_all and (deal.has_blocks or bool(blocks))
    return Division(blocks, warnings, list(_guess_warnings(guessed)), video_frames)


def _note_seconds(ledger: Ledger, path: str, episode: _Episode, spans: Sequence[_Span]) -> None:
    """Notes in `ledger` how long each block of a video lasts. As in `by_path`, blocks that it has lost stay listed."""
    own = np.diff([0, *(episode.seconds[each.start] for each in spans[1:]), episode.duration]).round(6).tolist()
    ledger.seconds_by_path[path] = own + ledger.seconds_by_path.get(path, [])[len(own) :]


def _is_timed(session: Session) -> bool:
    return session.has_time and session.sample_schema.timeline


def _untimed_warnings(selected: Sequence[Selected], settings: SplitSettings) -> Iterator[Message]:
    untimed = [each.path for each in selected if not _is_timed(each.session)] if settings.block_seconds else []
    if len(untimed) == len(selected):
        raise SettingsError(
            f"split.block_seconds needs single steps with times, and no recording has those ({untimed[0]} is one): "
            "name the array of times in arrays.time, or remove the setting."
        )
    if untimed:
        yield Message(
            "blocks_need_times",
            f"split.block_seconds does not divide {counted(len(untimed), 'recording')} without times, such as "
            f"{untimed[0]}. If there is an array of times, name it in arrays.time.",
        )


def _episodes_of(store: Store, session: Session, first_row: int) -> list[_Episode]:
    """Reads the episodes that have steps. `first_row` is where the session's rows start among all the recordings'."""
    rows, episodes = read_rows([session], [store.sessions / session.name]), []
    if (frames := read_video_frames(store.sessions / session.name, session)) is not None:
        return [_episode_of_video(frames, rows[TIME], first_row)]
    is_step = step_mask(rows, session.conventions.is_from_events)
    for start, stop in pairwise(np.searchsorted(rows[EPISODE], np.arange(session.episodes + 1)).tolist()):
        if len(steps := start + np.flatnonzero(is_step[start:stop])):
            # A clock that is reset or unknown for a moment stands still.
            lengths = np.nan_to_num(np.diff(rows[TIME][steps]), posinf=0).clip(min=0)
            seconds = np.cumsum([0, *lengths, np.median(lengths) if len(lengths) else 0])
            own_rows, hashes = first_row + np.append(steps, stop), rows[STEP_HASH][steps]
            episodes.append(_Episode(own_rows, first_row + start, hashes, seconds, session.conventions.is_from_events))
    return episodes


def _episode_of_video(frames: Array, row_times: Array, first_row: int) -> _Episode:
    """Makes an episode whose steps are a video's `VIDEO_FRAME` records."""
    times, step = frames["time"], np.diff(row_times[:2]).sum()
    rows = first_row + np.append(np.searchsorted(row_times + ROUNDING, times), len(row_times))
    seconds = np.append(times, max(times[-1] + TIE, row_times[-1] + step))
    return _Episode(rows, first_row, frames["hash"].copy(), seconds, is_from_events=True, has_video_frames=True)


def _choose_lengths(episodes: Sequence[_Episode], settings: SplitSettings, count: int, *, is_first_deal: bool) -> None:
    """Sets the length of each episode's new blocks and gaps. `count` is the number of episodes in the dataset.

    By default a short session stays whole and so loses no step, unless dev and test need it divided: when there are
    just two episodes, when it is a large share beside the blocks of a longer one, or when a whole episode is far more
    than their shares. The last holds only in the first deal, since it would otherwise move published play out of train.
    """
    durations = [each.duration for each in episodes]
    are_too_few = sum(durations) >= _LEAST_SECONDS_TO_SHARE and any(
        0 < _FAR_OVER_A_SHARE * share * count <= 1 for share in (settings.dev, settings.test)
    )
    divides_short = count == 2 or max(durations) > _SHORT_SESSION_SECONDS or (is_first_deal and are_too_few)
    longest_whole = min(_SHORT_SESSION_SECONDS, _SMALL_SHARE * sum(durations)) if divides_short else math.inf
    for each in episodes:
        if settings.block_seconds:
            each.block_seconds = settings.block_seconds
            each.gap_seconds = min(GAP_SECONDS, settings.block_seconds / _GAPS_IN_A_BLOCK)
        elif each.is_from_events and each.duration > longest_whole:
            tenth = each.duration / _DEFAULT_BLOCKS
            each.block_seconds = min(max(tenth, _SHORTEST_DEFAULT_SECONDS), _LONGEST_DEFAULT_SECONDS)


def _own_by_position(recording: Selected, episodes: Sequence[_Episode], dealt: DealtPlay) -> list[Array]:
    """Gives steps that were not recognised to the blocks that were at their place in the same file.

    That is a guess if the file has another length and none of its steps was recognised. It then changes nothing, and
    returns the guessed owners of each episode's steps.
    """
    if not any(each.has_new_play for each in episodes):
        return []
    owners, found = np.concatenate([each.owners for each in episodes]), []
    seconds = episodes[0].seconds if episodes[0].has_video_frames else None
    by_position, has_other_length = dealt.owners_by_position(recording, owners, seconds)
    bounds = starts_of([len(each.owners) for each in episodes]).tolist()
    for episode, (start, stop) in zip(episodes, pairwise(bounds), strict=True):
        own = by_position[start:stop]
        # A file's episodes may now end elsewhere. A block then stays only with the one that has most of it.
        for owner, steps in zip(*np.unique(own[own != NEW], return_counts=True), strict=True):
            if 2 * steps <= np.count_nonzero(by_position == owner):
                own = np.where(own == owner, NEW, own)
        found.append(np.where(episode.owners == NEW, own, episode.owners))
    if has_other_length and (owners == NEW).all() and (by_position != NEW).any():
        return found
    for episode, own in zip(episodes, found, strict=True):
        episode.owners = own
    return []


def _take_guess(episodes: Sequence[_Episode], guess: Sequence[Array]) -> bool:
    """Gives a recording's steps their guessed owners, unless some have been recognised since. Says whether it did."""
    if is_needed := all((each.owners == NEW).all() for each in episodes):
        for episode, owners in zip(episodes, guess, strict=True):
            episode.owners = owners
    return is_needed


def _own_by_signatures(episodes: Sequence[_Episode], dealt: DealtPlay, ledger: Ledger, signed: SignedRows) -> None:
    """Gives steps that were not recognised to the dealt blocks of which they are near copies."""
    if not dealt.stretches or not any(each.has_new_play for each in episodes):
        return
    owners = [dealt.owner_of(entry) for entry in ledger.signed(signed.kind).tolist()]
    # The ledger lacks the signatures of blocks that another store or an earlier release has dealt.
    is_signed = {*owners, NEW}
    unsigned = [(each, span) for each in episodes for span in each.blocks() if span.owner not in is_signed]
    blocks = ledger.signatures(signed.kind).followed_by(signed.read([each.rows_of(span) for each, span in unsigned]))
    numbers = np.array(owners + [span.owner for _, span in unsigned], np.int64)
    _own_near_copies(episodes, blocks, numbers, lambda block, _: numbers[block] != NEW, signed)


def _align_new_near_copies(episodes: Sequence[_Episode], signed: SignedRows, first_number: int) -> list[Stretch]:
    """Does what `_align_new_copies` does, for new play that several episodes hold in altered forms."""
    if sum(each.has_new_play for each in episodes) < 2:
        return []
    by_length = np.argsort([-each.duration for each in episodes], kind="stable")
    ranks, bounds, holders = np.argsort(by_length), [], []
    for number in by_length[:-1].tolist():
        spans = episodes[number].blocks()
        own = [episodes[number].rows_of(each) for each in spans if each.owner == NEW and len(spans) > 1]
        bounds += own
        holders += [ranks[number]] * len(own)
    may_own, numbers = np.array(holders, np.int64), first_number + np.arange(len(bounds))
    _own_near_copies(episodes, signed.read(bounds), numbers, lambda block, each: may_own[block] < ranks[each], signed)
    return [Stretch(stop - start, b"", row=start) for start, stop in bounds]


def _own_near_copies(
    episodes: Sequence[_Episode],
    blocks: Signatures,
    numbers: Array,
    may_own: Callable[[Array, Array], Array],
    signed: SignedRows,
) -> None:
    """Gives each step without an owner to the block that it is a near copy of. Block i is the stretch `numbers[i]`.

    `may_own` is given positions in `blocks` and in `episodes`, and says which of those pairs to consider.
    """
    if not len(blocks):
        return
    sought = np.flatnonzero([each.has_new_play for each in episodes])
    own = signed.read([(episodes[each].first_row, episodes[each].rows[-1]) for each in sought.tolist()])
    found = owners_by_signatures(blocks, own, lambda block, each: may_own(block, sought[each]), signed.threads)
    for episode, by_row in zip((episodes[each] for each in sought.tolist()), found, strict=True):
        by_step = np.append(numbers, NEW)[by_row.take(episode.rows[:-1] - episode.first_row, mode="clip")]
        episode.owners = np.where(episode.owners == NEW, by_step, episode.owners)


def _guess_warnings(guessed: Sequence[tuple[str, Sequence[_Episode]]]) -> Iterator[Message]:
    if paths := [path for path, episodes in guessed if any(len(each.blocks()) > 1 for each in episodes)]:
        yield Message(
            "blocks_kept_by_position",
            f"The length and the steps have both changed in {counted(len(paths), 'recording')}, such as {paths[0]}, "
            "so blocks keep their splits only by their place in the file. If its start was trimmed, held-out play may "
            "now be in train: bring back the original and cut its rows instead, or pin it.",
        )


def _align_new_copies(episodes: Sequence[_Episode], index: StepIndex, first_number: int) -> list[Stretch]:
    """Makes new play that several episodes hold follow the blocks of the longest, and returns those blocks.

    Blocks that overlapped would all be one family. The returned stretches are numbered from `first_number` on.
    """
    by_length = np.argsort(-index.lengths, kind="stable")
    ranks, found, holders = np.argsort(by_length), [], []
    for number in by_length.tolist():
        episode = episodes[number]
        spans = episode.blocks()
        for start, stop, _ in spans if len(spans) > 1 else ():
            if (episode.owners[start:stop] == NEW).any():
                (marks,) = marks_of(StepIndex.of([episode.hashes[start:stop]]), np.array([0]))
                found.append(Stretch(stop - start, marks, row=int(episode.rows[start])))
                holders.append(ranks[number])
    may_own = np.array(holders, np.int64)
    copied = owners_by_marks(found, index, lambda stretches, sequences: may_own[stretches] < ranks[sequences])
    for episode, owners in zip(episodes, copied, strict=True):
        episode.owners = np.where((episode.owners == NEW) & (owners != NEW), first_number + owners, episode.owners)
    return found
