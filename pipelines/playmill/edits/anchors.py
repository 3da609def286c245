"""The short mark by which a store that has never seen an edit finds its steps, though their file has changed."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np
import xxhash

from playmill.edits.file import Edit
from playmill.edits.overlaps import TELLING_START
from playmill.edits.recordings import DIGITS, Recordings, Stretch, file_name, file_of, plain
from playmill.model.records import content_name
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array

_DIGEST, _NUMBER = r"([0-9a-f]{12})", r"([0-9]{1,12})"
_AS_TEXT = re.compile(r"\.".join([_DIGEST] * 3 + [_NUMBER] * 4) + rf"(?:\.{_NUMBER}\.{_DIGEST})?(\.copied)?")
_ROWS_BESIDE = 32


class Anchor(NamedTuple):
    """A digest of some steps around a range of rows.

    The steps go on past the range, and past the game's fixed opening. Where the episode ends too soon for that, they
    start before the range, since a few steps can recur by chance.
    """

    file: str
    first_step: str
    digest: str
    lead: int
    """How many of its steps come before the range."""
    length: int
    start: int
    stop: int
    rare_position: int
    rare_step: str
    """The first of its rarest steps, which lies past a fixed opening. In a mark of release 2 this is its first step."""
    is_copied: bool
    """Whether another recording held the same steps. The edit did not apply there, and must not move there."""

    @classmethod
    def of(cls, stretch: Stretch, recordings: Recordings) -> Self:
        (recording, start, stop), episodes = stretch, recordings.episodes_under(stretch)
        last = episodes[-1]
        end = max(stop, last.start + recordings.opening_of(last.steps)) + _ROWS_BESIDE
        end = max(min(end, last.start + len(last.steps)), start + 1)
        first = min(start, max(episodes[0].start, end - _ROWS_BESIDE))
        hashes = recordings.hashes_of(recording)[first:end]
        rarest = int(recordings.occurrences_of(hashes).argmin())
        first_step, rare_step = _as_text(hashes, 0), _as_text(hashes, rarest)
        is_copied = any(
            _holds(recordings.hashes_of(each), hashes) for each in recordings.selected if each is not recording
        )
        rows = start - first, len(hashes), start, stop
        return cls(file_of(recording), first_step, _digest(hashes), *rows, rarest, rare_step, is_copied)

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        if not (found := _AS_TEXT.fullmatch(text or "")):
            return None
        digests, rows = found.groups()[:3], map(int, found.groups()[3:7])
        return cls._make([*digests, *rows, int(found[8] or 0), found[9] or found[2], bool(found[10])])

    @classmethod
    def in_edit(cls, edit: Edit) -> Self | None:
        text, _, seal = (edit.content or "").rpartition(".")
        return cls.parse(text) if seal == _seal(edit) else None

    def __str__(self) -> str:
        fields = self[:-1] if self.rare_position else self[:-3]
        return ".".join(map(str, fields)) + ".copied" * self.is_copied

    def put_in(self, edit: Edit) -> Edit:
        return edit.model_copy(update={"content": f"{self}.{_seal(edit)}"})

    def is_unmoved_in(self, hashes: Array) -> bool:
        return _digest(hashes[self.start - self.lead :][: self.length]) == self.digest

    def choose(self, places: Collection[Stretch], path: str, recordings: Recordings) -> Stretch | None:
        """Picks the anchor's rows among the places that hold its steps. `path` is the recording that its edit names.

        That recording comes before a renamed file, or an edit would leave a grown file for its backup.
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
        first = place.start - self.lead
        episode, *later = recordings.episodes_under(Stretch(place.recording, first, first + self.length))
        reach = first + self.length - episode.start
        if later or self.length == len(episode.steps):
            return True
        is_only_a_start = reach == self.length < TELLING_START and plain(place.recording.path) != path
        return not is_only_a_start and reach > recordings.opening_of(episode.steps)

    def _is_partly_in(self, recording: Selected, recordings: Recordings) -> bool:
        """Whether the steps begin where they did, in a file that was cut short or had some of them altered."""
        first, hashes = self.start - self.lead, recordings.hashes_of(recording)
        if len(hashes) <= self.start or _as_text(hashes, first) != self.first_step:
            return False
        is_short, rare = len(hashes) <= first + self.length, first + self.rare_position
        if rare >= len(hashes) - 1:
            return is_short
        is_unique = recordings.occurrences_of(hashes[rare : rare + 1])[0] == 1
        return _as_text(hashes, rare) == self.rare_step and bool(is_short or is_unique)


def find_anchors(anchors: Collection[Anchor], recordings: Recordings) -> defaultdict[Anchor, list[Stretch]]:
    """Returns the rows of each anchor in every place that holds its steps, from one pass over the recordings."""
    wanted: defaultdict[int, dict[tuple[int, int], dict[str, list[Anchor]]]] = defaultdict(dict)
    for anchor in anchors:
        by_digest = wanted[int(anchor.rare_step, 16)].setdefault((anchor.rare_position, anchor.length), {})
        by_digest.setdefault(anchor.digest, []).append(anchor)
    rare_steps, found = np.array(sorted(wanted), np.uint64), defaultdict(list)
    for recording in recordings.selected if anchors else ():
        hashes = recordings.hashes_of(recording)
        short = _shortened(hashes)
        for row in np.flatnonzero(rare_steps.take(np.searchsorted(rare_steps, short), mode="clip") == short).tolist():
            for (position, length), by_digest in wanted[int(short[row])].items():
                if (first := row - position) < 0:
                    continue
                for anchor in by_digest.get(_digest(hashes[first : first + length]), ()):
                    start = first + anchor.lead
                    found[anchor].append(Stretch(recording, start, start + anchor.stop - anchor.start))
    return found


def _holds(hashes: Array, steps: Array) -> bool:
    return steps.tobytes() in hashes.tobytes()


def _seal(edit: Edit) -> str:
    """Someone who changes an edit's recording or rows means those, and no longer the steps in its `content`."""
    return content_name(edit.recording, edit.rows, edit.episode)[:4]


def _shortened(hashes: Array) -> Array:
    return hashes >> np.uint64(64 - 4 * DIGITS)


def _as_text(hashes: Array, row: int) -> str:
    return f"{_shortened(hashes[row : row + 1])[0]:012x}"


def _digest(hashes: Array) -> str:
    return xxhash.xxh3_64_hexdigest(hashes.data)[:DIGITS]
