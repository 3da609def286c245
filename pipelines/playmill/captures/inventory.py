"""Lists the recordings in the capture folder, with what the store remembers of each one's content and day."""

import datetime
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from playmill.captures.paths import day_in, matches
from playmill.captures.scan import Capture, Listing, is_excluded, scan
from playmill.config.stages import ScanSettings
from playmill.formats.containers.pictures import PICTURE_SUFFIXES
from playmill.formats.containers.video import VIDEO_SUFFIXES
from playmill.formats.folders import natural_order, suffix_of
from playmill.formats.reader import Stamp
from playmill.formats.tables import what_it_lacks
from playmill.model.errors import EmptyFolderError, NothingReadableError, counted, listed, printable
from playmill.model.messages import Message
from playmill.model.records import content_name
from playmill.storage.files import read_json
from playmill.storage.store import Store

_MOST_TABLES_TO_TRY = 5
_USUAL = "videos with a log of keys and mouse, screenshots, tables, NPZ and HDF5 files, and other tools' datasets"
_VIDEO_NEEDS = (
    "A video needs a log of events with the same name, as run1.mp4 has run1.jsonl. "
    "One table or array file of actions with that name will do too."
)
_TABLE_NEEDS = "A table needs actions, and a video, pictures or observations: `playmill inspect` says what one lacks."
_PICTURES_NEED = "Pictures need a log beside them, the action in their names, or a folder for each action."


class Fingerprint(NamedTuple):
    """Identifies a recording wherever it lies: by its bytes, and the format that reads it."""

    content: str
    """A hash of the bytes of the recording's files."""
    format: str | None
    reading: str = ""
    """A hash of whatever else decides how the recording is read, such as its clock. Most recordings have none."""


class LastRead(NamedTuple):
    """What the store remembers of a recording from the last time that it was read."""

    stamp: Stamp
    fingerprint: Fingerprint
    session: str
    """The name under which the store keeps its session or its rejection. It cannot be worked out without the file."""
    mounted: bool = False


@dataclass(frozen=True)
class Inventory:
    store: Store
    settings: ScanSettings
    listing: Listing
    captures: list[Capture]
    """The recordings in the folder, and those that are only out of reach, sorted by path."""
    last_reads: Mapping[str, LastRead]
    """What the store remembers of each recording in `captures` that has ever been read, by path."""
    departed: Mapping[str, LastRead]
    """What the store remembers of each recording that was read and has since left the folder, by path."""
    days: Mapping[str, str]
    """The day that each recording was given when it was first read, by the hash of its content."""
    has_news: bool
    """Whether a recording has left or moved to another disk, so that `record` is needed even if nothing is read."""

    def last_read(self, capture: Capture) -> LastRead | None:
        """Returns what the store remembers of reading this recording, or None if it is new or has changed since."""
        last = self.last_reads.get(capture.path)
        return last if last and last.stamp == capture.stamp else None

    def absent(self) -> dict[str, LastRead]:
        """Returns, by path, the last reading of each recording that has left the folder or cannot be reached now."""
        unreachable = (each for each in self.captures if each.unreachable)
        return {**self.departed, **{each.path: last for each in unreachable if (last := self.last_read(each))}}

    def fingerprint(self, capture: Capture) -> Fingerprint | None:
        return last.fingerprint if (last := self.last_read(capture)) else None

    def day(self, capture: Capture) -> str:
        """Returns the recording's day as YYYY-MM-DD, by the rule of `day_of`.

        If its path has no date, reading it may change the answer, by showing that the store has seen its content.
        """
        return self.day_of(capture.path, self.fingerprint(capture), capture.stamp)

    def day_of(self, path: str, fingerprint: Fingerprint | None, stamp: Stamp) -> str:
        """Returns the date in the path, or else the day that this content was given before, or else the file's date."""
        day = day_in(path) or (self.days.get(fingerprint.content) if fingerprint else None)
        return day or datetime.date.fromtimestamp(stamp.modified_ns / 1e9).isoformat()

    @cached_property
    def by_day(self) -> dict[str, list[Capture]]:
        days = defaultdict(list)
        for capture in self.captures:
            days[self.day(capture)].append(capture)
        return dict(sorted(days.items()))

    @cached_property
    def name(self) -> str:
        """A hash of the folder's listing, to tell when it changes. It does not depend on `include` or `exclude`."""
        # Those two settings can change the stamp of a folder of pictures, so its files count by name alone.
        files = [(each.path, None if each.files.pictures else each.stamp, each.unreachable) for each in self.captures]
        splits = [(each.path, part.split) for each in self.captures if (part := each.files.part) and part.split]
        return content_name(files, sorted(self.listing.seen), *splits)

    def unmatched_globs(self, archived: Iterable[str]) -> list[Message]:
        """Returns a warning for each glob in `include` or `exclude` that matches no path, as a typo would.

        `archived` gives further paths to match, of recordings that the store keeps though their files have gone.
        """
        listed = [*self.captures, *(gap.capture for gap in self.listing.gaps)]
        paths = [*(capture.path for capture in listed), *self.listing.seen, *archived]
        return [
            Message(
                "glob_matches_nothing",
                f"{setting} has {json.dumps(glob, ensure_ascii=False)}, which matches no recording. "
                "Give a path under the captures as `playmill status` shows it, in the same letter case.",
            )
            for setting, globs in {"include": self.settings.include, "exclude": self.settings.exclude}.items()
            for glob in globs
            if not any(matches(path, [glob]) for path in paths)
        ]

    def record(self, read: Mapping[Capture, LastRead]) -> "Inventory":
        """Writes what was read to the store, forgets the recordings that have gone, and returns the new inventory."""
        last_reads, days = dict(self.last_reads), dict(self.days)
        for capture, last in read.items():
            last_reads[capture.path] = last
            days.setdefault(last.fingerprint.content, self.day_of(capture.path, last.fingerprint, capture.stamp))
        self.store.write_json(self.store.days, json.dumps(days))
        self.store.write_json(self.store.fingerprints, json.dumps(last_reads))
        return replace(self, last_reads=last_reads, departed={}, days=days, has_news=False)


def take_inventory(store: Store, settings: ScanSettings, settle_seconds: float) -> Inventory:
    listing, remembered = scan(settings, settle_seconds), read_json(store.fingerprints, dict[str, LastRead])
    captures = [*listing.captures, *_behind_gaps(listing, remembered, settings)]
    if not (captures or (settings.keep_missing and store.fingerprints.exists())):
        raise no_recording(f"The capture folder {settings.captures}", listing, settings)
    captures.sort(key=lambda capture: natural_order(capture.path))
    present = {capture.path for capture in captures}
    departed = {path: each for path, each in remembered.items() if path not in present}
    moved_to_another_disk = {
        each.path: last._replace(mounted=each.mounted)
        for each in listing.captures
        if (last := remembered.get(each.path)) and last.mounted != each.mounted
    }
    last_reads = {path: each for path, each in remembered.items() if path in present} | moved_to_another_disk
    days, has_news = read_json(store.days, dict[str, str]), bool(departed or moved_to_another_disk)
    return Inventory(store, settings, listing, captures, last_reads, departed, days, has_news)


def _behind_gaps(listing: Listing, remembered: Mapping[str, LastRead], settings: ScanSettings) -> Iterator[Capture]:
    """Yields the recordings that the store last saw behind each dead link or unplugged disk, marked as unreachable.

    If it saw none there, it yields the link itself, provided that its name suggests a recording or a folder.
    """
    for place, kind, could_be_recordings in listing.gaps:
        behind = [
            Capture(path, place.files, each.stamp, is_excluded(path, settings), unreachable=True)
            for path, each in remembered.items()
            if f"{path}/".startswith(f"{place.path}/") and (each.mounted or kind != "empty folder")
        ]
        if behind:
            yield from behind
        elif could_be_recordings:
            yield place


def no_recording(folder: str, listing: Listing, settings: ScanSettings) -> EmptyFolderError:
    """Returns the error for a folder with no recording, which says what is nearest to being one."""
    for path in sorted(listing.strays, key=natural_order)[:_MOST_TABLES_TO_TRY]:
        if lacks := what_it_lacks(settings.captures / path, settings):
            return NothingReadableError(f"{folder} holds nothing that can be read as it is. {path}: {lacks}")
    kinds = [counted(count, f"{printable(suffix) or 'other'} file") for suffix, count in listing.held.most_common()]
    held = f", only {listed(kinds, 6)}" if kinds else ""
    if listing.strays:
        return NothingReadableError(f"{folder} holds no recording{held}. {why_passed_over(listing.strays)}")
    return EmptyFolderError(f"{folder} holds no recording{held}. playmill looks in it and its subfolders for {_USUAL}.")


def why_passed_over(strays: Sequence[str]) -> str:
    needs = dict.fromkeys(
        _VIDEO_NEEDS if suffix in VIDEO_SUFFIXES else _PICTURES_NEED if suffix in PICTURE_SUFFIXES else _TABLE_NEEDS
        for suffix in map(suffix_of, strays)
    )
    return f"Passed over {listed(sorted(strays, key=natural_order), 3)}. {' '.join(needs)}"
