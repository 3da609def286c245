"""The first stage: the recordings in the capture folder, with what the store knows of each one's content and day."""

import datetime
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from playmill.captures.paths import day_in, matches, natural_order
from playmill.captures.scan import Capture, Listing, Stamp, Wanted, is_excluded, scan
from playmill.config.stages import ScanSettings
from playmill.model.errors import EmptyFolderError, counted, listed, printable
from playmill.model.records import content_name
from playmill.storage.files import read_json
from playmill.storage.store import Store


class Fingerprint(NamedTuple):
    content: str
    """A hash of the bytes of the recording's files."""
    format: str | None


class Known(NamedTuple):
    """A recording as it was last read."""

    stamp: Stamp
    fingerprint: Fingerprint
    session: str
    """Once the file has gone, other settings or another release could not work this name out."""
    mounted: bool = False


class Inventory:
    def __init__(self, store: Store, settings: ScanSettings, listing: Listing) -> None:
        self.store, self.settings, self._listing = store, settings, listing
        self._days = read_json(store.days, dict[str, str])
        known = read_json(store.fingerprints, dict[str, Known])
        captures = [*listing.captures, *self._out_of_reach(known)]
        self.captures = sorted(captures, key=lambda capture: natural_order(capture.path))
        present = {capture.path for capture in captures}
        self.departed = {path: each for path, each in known.items() if path not in present}
        """Recordings that were read, and have gone since."""
        self._known = {path: each for path, each in known.items() if path in present}
        self._by_day: dict[str, list[Capture]] = {}
        # Format 1 did not note which recordings are on another disk, and a folder can be moved to one.
        remounted = {
            path: self._known[path]._replace(mounted=capture.mounted)
            for capture in listing.captures
            if (path := capture.path) in self._known and self._known[path].mounted != capture.mounted
        }
        self._known |= remounted
        self.has_news = bool(self.departed or remounted)
        """Whether `learn` has something to record, even with nothing read."""

    @property
    def strays(self) -> list[str]:
        return self._listing.strays

    def known(self, capture: Capture) -> Known | None:
        """None until the recording has been read as it now is."""
        known = self._known.get(capture.path)
        return known if known and known.stamp == capture.stamp else None

    def absent(self) -> dict[str, Known]:
        """The recordings that have gone, and those that are out of reach and so may have."""
        unreachable = {each.path: known for each in self.captures if each.unreachable and (known := self.known(each))}
        return self.departed | unreachable

    def fingerprint(self, capture: Capture) -> Fingerprint | None:
        return known.fingerprint if (known := self.known(capture)) else None

    def day(self, capture: Capture) -> str:
        """An undated recording that has not been read yet may still turn out to belong to an earlier day."""
        return day_in(capture.path) or self._day_of_undated(self.fingerprint(capture), capture.stamp)

    def day_of_absent(self, path: str, known: Known) -> str:
        return day_in(path) or self._day_of_undated(known.fingerprint, known.stamp)

    def by_day(self) -> dict[str, list[Capture]]:
        if not self._by_day:
            days = defaultdict(list)
            for capture in self.captures:
                days[self.day(capture)].append(capture)
            self._by_day = dict(sorted(days.items()))
        return self._by_day

    @cached_property
    def name(self) -> str:
        """Changes with the folder, but not with `include` or `exclude`, which change the stamp of a folder of parts."""
        files = [(each.path, None if each.parts else each.stamp, each.unreachable) for each in self.captures]
        splits = [(each.path, each.part.split) for each in self.captures if each.part and each.part.split]
        return content_name(files, sorted(self._listing.seen), *splits)

    def unmatched_globs(self, archived: Iterable[str]) -> list[str]:
        """A warning for each, since a slip in one takes or leaves the wrong recordings."""
        listed = [*self.captures, *(gap.capture for gap in self._listing.gaps)]
        paths = [*(capture.path for capture in listed), *self._listing.seen, *archived]
        return [
            f"{setting} has {json.dumps(glob, ensure_ascii=False)}, which matches no recording. "
            "Give a path under the captures as `playmill status` shows it, in the same letter case."
            for setting, globs in {"include": self.settings.include, "exclude": self.settings.exclude}.items()
            for glob in globs
            if not any(matches(path, [glob]) for path in paths)
        ]

    def learn(self, read: Mapping[Capture, tuple[Fingerprint, str]]) -> None:
        """Records each one's fingerprint and session, and forgets the recordings that have gone."""
        self._by_day, self.departed, self.has_news = {}, {}, False
        for capture, (fingerprint, session) in read.items():
            self._known[capture.path] = Known(capture.stamp, fingerprint, session, capture.mounted)
            self._days.setdefault(fingerprint.content, self.day(capture))
        self.store.write_json(self.store.days, json.dumps(self._days))
        self.store.write_json(self.store.fingerprints, json.dumps(self._known))

    def _day_of_undated(self, fingerprint: Fingerprint | None, stamp: Stamp) -> str:
        remembered = self._days.get(fingerprint.content) if fingerprint else None
        return remembered or datetime.date.fromtimestamp(stamp.modified_ns / 1e9).isoformat()

    def _out_of_reach(self, known: Mapping[str, Known]) -> Iterator[Capture]:
        """The recordings that were in each gap, as they then were, or else the gap itself."""
        for place, kind, could_be_recordings in self._listing.gaps:
            behind = [
                Capture(path, place.location, each.stamp, is_excluded(path, self.settings), unreachable=True)
                for path, each in known.items()
                if f"{path}/".startswith(f"{place.path}/") and (each.mounted or kind != "empty folder")
            ]
            yield from behind or [place] * could_be_recordings


def take_inventory(store: Store, settings: ScanSettings, wanted: Wanted, settle_seconds: float) -> Inventory:
    inventory = Inventory(store, settings, listing := scan(settings, wanted, settle_seconds))
    if not (inventory.captures or (settings.keep_missing and store.fingerprints.exists())):
        raise no_recording(f"The capture folder {settings.captures}", listing, wanted)
    return inventory


def no_recording(folder: str, listing: Listing, wanted: Wanted) -> EmptyFolderError:
    kinds = [counted(count, f"{printable(suffix) or 'other'} file") for suffix, count in listing.held.most_common()]
    held = f", only {listed(kinds, 6)}" if kinds else ""
    strays = f" {why_passed_over(listing.strays)}" if listing.strays else ""
    return EmptyFolderError(
        f"{folder} holds no recording{held}.{strays} playmill looks in it and its subfolders for {wanted.in_words}."
    )


def why_passed_over(strays: Sequence[str]) -> str:
    return (
        f"Passed over {listed(sorted(strays, key=natural_order), 3)}: "
        "a video needs a table of actions, and only one, "
        "with its stem, and a table needs a video, pictures or columns of observations. "
        "`playmill inspect` on one says what it lacks."
    )
