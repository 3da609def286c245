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

_AS_TEXT = re.compile(r"\.".join([r"([0-9a-f]{12})"] * 3 + [r"([0-9]{1,12})"] * 4) + r"(\.copied)?")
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
    is_copied: bool = False
    """Whether another recording held the same steps, which the edit therefore spared."""

    @classmethod
    def of(cls, stretch: Stretch, recordings: Recordings) -> Self:
        (recording, start, stop), episodes = stretch, recordings.episodes_under(stretch)
        last = episodes[-1]
        end = max(stop, last.start + recordings.opening_of(last.steps)) + _ROWS_BESIDE
        end = max(min(end, last.start + len(last.steps)), start + 1)
        first = min(start, max(episodes[0].start, end - _ROWS_BESIDE))
        hashes = recordings.hashes_of(recording)[first:end]
        first_step = f"{_shortened(hashes[:1])[0]:012x}"
        is_copied = any(
            _holds(recordings.hashes_of(each), hashes) for each in recordings.selected if each is not recording
        )
        return cls(file_of(recording), first_step, _digest(hashes), start - first, len(hashes), start, stop, is_copied)

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        found = _AS_TEXT.fullmatch(text or "")
        return cls._make([*found.groups()[:3], *map(int, found.groups()[3:7]), bool(found[8])]) if found else None

    @classmethod
    def in_edit(cls, edit: Edit) -> Self | None:
        text, _, seal = (edit.content or "").rpartition(".")
        return cls.parse(text) if seal == _seal(edit) else None

    def __str__(self) -> str:
        return ".".join(map(str, self[:-1])) + ".copied" * self.is_copied

    def put_in(self, edit: Edit) -> Edit:
        return edit.model_copy(update={"content": f"{self}.{_seal(edit)}"})

    def is_unmoved_in(self, hashes: Array) -> bool:
        return _digest(hashes[self.start - self.lead :][: self.length]) == self.digest

    def choose(self, places: Collection[Stretch], path: str, recordings: Recordings) -> Stretch | None:
        """Picks the anchor's rows among the places that hold its steps. `path` is the recording that its edit names.

        That recording comes before a renamed file, or an edit would leave a grown file for its backup.
        """
        fitting = [each for each in places if self._is_more_than_an_opening(each, path, recordings)]
        own, same_file = recordings.by_path.get(path), recordings.by_file.get(self.file)
        if own is not same_file and (at_home := [each for each in fitting if each.recording is own]):
            return min(at_home, key=lambda each: abs(each.start - self.start))
        if same_file:
            return Stretch(same_file, self.start, self.stop)
        if own and self._is_cut_short_in(own, recordings):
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

    def _is_cut_short_in(self, recording: Selected, recordings: Recordings) -> bool:
        """Whether the steps begin where they did, and the file ends before they do."""
        first, hashes = self.start - self.lead, recordings.hashes_of(recording)
        is_short = self.start < len(hashes) <= first + self.length
        return is_short and int(_shortened(hashes[first : first + 1])[0]) == int(self.first_step, 16)


def find_anchors(anchors: Collection[Anchor], recordings: Recordings) -> defaultdict[Anchor, list[Stretch]]:
    """Returns the rows of each anchor in every place that holds its steps, from one pass over the recordings."""
    wanted: defaultdict[int, dict[int, dict[str, list[Anchor]]]] = defaultdict(dict)
    for anchor in anchors:
        wanted[int(anchor.first_step, 16)].setdefault(anchor.length, {}).setdefault(anchor.digest, []).append(anchor)
    first_steps, found = np.array(sorted(wanted), np.uint64), defaultdict(list)
    for recording in recordings.selected if anchors else ():
        hashes = recordings.hashes_of(recording)
        short = _shortened(hashes)
        for first in np.flatnonzero(
            first_steps.take(np.searchsorted(first_steps, short), mode="clip") == short
        ).tolist():
            for length, by_digest in wanted[int(short[first])].items():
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


def _digest(hashes: Array) -> str:
    return xxhash.xxh3_64_hexdigest(hashes.data)[:DIGITS]
