"""Makes and finds *anchors*: digests of the steps that an edit covers, by which any store can find those steps again.

That works even if the recording has been renamed or changed. The review page writes an anchor into each edit that it
makes, as the `content` key.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import xxhash

from playmill.edits.file import Edit
from playmill.edits.recordings import DIGITS, Recordings, Stretch, file_name, file_of, plain
from playmill.model.records import content_name
from playmill.sessions.selection import Selected
from playmill.steps.openings import TELLING_START
from playmill.tables.columns import Array

_DIGEST, _NUMBER = r"([0-9a-f]{12})", r"([0-9]{1,12})"
_AS_TEXT = re.compile(r"\.".join([_DIGEST] * 3 + [_NUMBER] * 4) + rf"(?:\.{_NUMBER}\.{_DIGEST})?(\.copied)?")
_ROWS_BESIDE = 32
_BITS = 4 * DIGITS


class Anchor(NamedTuple):
    """A digest of the steps around an edit's rows, by which those rows are found again after their file has changed.

    It covers those rows and 32 steps more, counted from their end or, if that is later, from the end of the game's
    fixed opening (the first steps, which different episodes share). It stops at the episode's end. If that leaves it
    with fewer than 32 steps, it starts before the rows, since a few steps can recur by chance.
    """

    file: str
    """The hash of the file that the edit was made on."""
    first_step: str
    digest: str
    lead: int
    """How many of the digested steps come before the edit's first row."""
    length: int
    """How many steps the digest covers."""
    start: int
    stop: int
    """The end of the edit's rows in the file that it was made on. They run from `start` to just before this."""
    rare_position: int
    rare_step: str
    """The hash by which the anchor is looked up: that of its rarest step, which is `rare_position` steps in."""
    is_copied: bool
    """Whether another recording held the same steps when the edit was made. The edit must not move to such a copy."""

    @classmethod
    def of_each(cls, stretches: Sequence[Stretch], recordings: Recordings) -> list["Anchor"]:
        """Makes the anchors of many stretches at once, since each call has to search all the recordings."""
        digested = [_digested(each, recordings) for each in stretches]
        counts = recordings.index().locate(np.concatenate([hashes for _, hashes in digested])).counts
        ends = np.cumsum([len(hashes) for _, hashes in digested])
        anchors = [
            cls(
                file=file_of(recording),
                first_step=_as_text(hashes[0]),
                digest=_digest(hashes),
                lead=start - first,
                length=len(hashes),
                start=start,
                stop=stop,
                rare_position=(rarest := int(counts[end - len(hashes) : end].argmin())),
                rare_step=_as_text(hashes[rarest]),
                is_copied=False,
            )
            for (recording, start, stop), (first, hashes), end in zip(stretches, digested, ends, strict=True)
        ]
        places = find_anchors(set(anchors), recordings)
        return [
            anchor._replace(is_copied=any(each.recording is not stretch.recording for each in places[anchor]))
            for anchor, stretch in zip(anchors, stretches, strict=True)
        ]

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        if not (found := _AS_TEXT.fullmatch(text or "")):
            return None
        file, first_step, digest, *rows, rare_position, rare_step, copied = found.groups()
        rarest = int(rare_position or 0), rare_step or first_step
        return cls._make([file, first_step, digest, *map(int, rows), *rarest, bool(copied)])

    @classmethod
    def in_edit(cls, edit: Edit) -> Self | None:
        """Parses the anchor in an edit's `content`. None if it has none, or its rows or path were changed by hand."""
        text, _, seal = (edit.content or "").rpartition(".")
        return cls.parse(text) if seal == _seal(edit) else None

    def __str__(self) -> str:
        fields = self[:-1] if self.rare_position else self[:-3]
        return ".".join(map(str, fields)) + (".copied" if self.is_copied else "")

    def put_in(self, edit: Edit) -> Edit:
        return edit.model_copy(update={"content": f"{self}.{_seal(edit)}"})

    def is_unmoved_in(self, hashes: Array) -> bool:
        """Says whether a recording, given as its row hashes, still has the anchor's steps at their original rows."""
        return _digest(hashes[self.start - self.lead :][: self.length]) == self.digest

    def choose(self, places: Collection[Stretch], path: str, recordings: Recordings) -> Stretch | None:
        """Returns the rows that the anchor's edit should cover, or None. `places` are the matches of its digest.

        `path` is the recording that the edit names. That is tried first, then the original file under another name,
        then the original rows at `path` if they match in part, and last any other match. In another order, an edit
        would move from a file that has grown to that file's unchanged backup.
        """
        fitting = [each for each in places if self._is_more_than_an_opening(each, path, recordings)]
        own, same_file = recordings.used_for(path), recordings.by_file.get(self.file)
        if own is not same_file and (in_own := [each for each in fitting if each.recording is own]):
            return min(in_own, key=lambda each: abs(each.start - self.start))
        if same_file:
            return Stretch(same_file, self.start, self.stop)
        if own and self._is_partly_in(own, recordings):
            return Stretch(own, self.start, self.stop)
        return min(
            [] if self.is_copied else fitting,
            key=lambda each: (file_name(each.recording.path) != file_name(path), abs(each.start - self.start)),
            default=None,
        )

    def _is_more_than_an_opening(self, place: Stretch, path: str, recordings: Recordings) -> bool:
        """Says whether the anchor's match at `place` goes past the first steps that different episodes may share.

        `path` is the recording that the edit names. In any other, a short match at an episode's start does not count.
        """
        first = place.start - self.lead
        episode, *later = recordings.episodes_under(Stretch(place.recording, first, first + self.length))
        reach = first + self.length - episode.start
        if later or self.length == len(episode.steps):
            return True
        is_only_a_start = reach == self.length < TELLING_START and plain(place.recording.path) != path
        return not is_only_a_start and reach > recordings.openings.length_in(episode.steps)

    def _is_partly_in(self, recording: Selected, recordings: Recordings) -> bool:
        """Says whether the anchor's steps still begin at their original row, even if the rest are lost or altered."""
        first, hashes = self.start - self.lead, recordings.hashes_of(recording)
        if len(hashes) <= self.start or _as_text(hashes[first]) != self.first_step:
            return False
        is_short = len(hashes) <= first + self.length
        rare = first + self.rare_position
        if rare >= len(hashes) - 1:
            return is_short
        if _as_text(hashes[rare]) != self.rare_step:
            return False
        return is_short or bool(recordings.index().locate(hashes[rare : rare + 1]).counts[0] == 1)


def find_anchors(anchors: Collection[Anchor], recordings: Recordings) -> defaultdict[Anchor, list[Stretch]]:
    """Searches all the recordings for each anchor's steps, and returns the rows of its edit at each match."""
    found: defaultdict[Anchor, list[Stretch]] = defaultdict(list)
    if not anchors:
        return found
    # Many anchors may share a rare step, its position and their length. One digest then serves them all.
    wanted: defaultdict[int, dict[tuple[int, int], dict[str, list[Anchor]]]] = defaultdict(dict)
    for anchor in anchors:
        by_digest = wanted[int(anchor.rare_step, 16)].setdefault((anchor.rare_position, anchor.length), {})
        by_digest.setdefault(anchor.digest, []).append(anchor)
    index, shapes = recordings.index(), list(wanted.values())
    which, places = index.locate(np.array(list(wanted), np.uint64), _BITS).pairs(np.arange(len(wanted)))
    numbers = index.sequence_at(places)
    for step, number, row in zip(which, numbers, (places - index.starts[numbers]).tolist(), strict=True):
        recording = recordings.selected[number]
        for (position, length), by_digest in shapes[step].items():
            if (first := row - position) < 0:
                continue
            for anchor in by_digest.get(_digest(recordings.hashes_of(recording)[first : first + length]), ()):
                start = first + anchor.lead
                found[anchor].append(Stretch(recording, start, start + anchor.stop - anchor.start))
    return found


def _digested(stretch: Stretch, recordings: Recordings) -> tuple[int, Array]:
    """Returns the first row that a stretch's anchor digests, and the hashes of all the rows that it does."""
    recording, start, stop = stretch
    episodes = recordings.episodes_under(stretch)
    last = episodes[-1]
    end = max(stop, last.start + recordings.openings.length_in(last.steps)) + _ROWS_BESIDE
    end = max(min(end, last.start + len(last.steps)), start + 1)
    first = min(start, max(episodes[0].start, end - _ROWS_BESIDE))
    return first, recordings.hashes_of(recording)[first:end]


def _seal(edit: Edit) -> str:
    """Returns a checksum of an edit's path, rows and episode, so that changing those by hand voids its anchor."""
    return content_name(edit.recording, edit.rows, edit.episode)[:4]


def _as_text(step: np.uint64) -> str:
    return f"{step:016x}"[:DIGITS]


def _digest(hashes: Array) -> str:
    return xxhash.xxh3_64_hexdigest(hashes.data)[:DIGITS]
