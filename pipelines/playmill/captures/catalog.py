"""What the store knows of the captures: each file's content and day, and each day's inventory."""

import datetime
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from playmill.captures.paths import day_in
from playmill.captures.scan import Capture, Stamp
from playmill.storage.store import Store, remembered


class Fingerprint(NamedTuple):
    content: str
    """A hash of the file's bytes."""
    format: str | None


class Known(NamedTuple):
    """A file as it was last read."""

    stamp: Stamp
    fingerprint: Fingerprint
    session: str
    """Once the file has gone, other settings or another release could not work this name out."""


class Catalog:
    def __init__(self, store: Store, captures: list[Capture]) -> None:
        self._store = store
        self.captures = captures
        self._days = remembered(store.days, dict[str, str])
        self._by_day: dict[str, list[Capture]] = {}
        known = remembered(store.fingerprints, dict[str, Known])
        present = {capture.path for capture in captures if not capture.dangling}
        self.departed = {path: each for path, each in known.items() if path not in present}
        """Files that were read, and have gone since."""
        self._known = {path: each for path, each in known.items() if path in present}

    def fingerprint(self, capture: Capture) -> Fingerprint | None:
        """None until the file has been read as it now is."""
        known = self._known.get(capture.path)
        return known.fingerprint if known and known.stamp == capture.stamp else None

    def day(self, capture: Capture) -> str:
        """An undated file that has not been read yet may still turn out to belong to an earlier day."""
        return self._day(capture.path, self.fingerprint(capture), capture.stamp)

    def day_of_departed(self, path: str) -> str:
        return self._day(path, self.departed[path].fingerprint, self.departed[path].stamp)

    def _day(self, path: str, fingerprint: Fingerprint | None, stamp: Stamp) -> str:
        return (
            day_in(path)
            or (self._days.get(fingerprint.content) if fingerprint else None)
            or datetime.date.fromtimestamp(stamp.modified_ns / 1e9).isoformat()
        )

    def by_day(self) -> dict[str, list[Capture]]:
        if not self._by_day:
            days = defaultdict(list)
            for capture in self.captures:
                days[self.day(capture)].append(capture)
            self._by_day = dict(sorted(days.items()))
        return self._by_day

    def learn(self, fingerprints: dict[Capture, Fingerprint], session_of: Callable[[Fingerprint], str]) -> None:
        """Also forgets the files that have gone."""
        self._by_day, self.departed = {}, {}
        for capture, fingerprint in fingerprints.items():
            self._known[capture.path] = Known(capture.stamp, fingerprint, session_of(fingerprint))
            self._days.setdefault(fingerprint.content, self.day(capture))
        self._store.write_text(self._store.days, json.dumps(self._days))
        self._store.write_text(self._store.fingerprints, json.dumps(self._known))

    def write_inventory(self, day: str, judged_as: str | None = None) -> list[Capture]:
        """Record the day's files and, once they have been judged, a name for them and for how."""
        judged_as = judged_as or self.judged_as(day)
        captures = self.by_day().get(day, [])
        files = [{"path": capture.path, "bytes": capture.stamp.size} for capture in captures]
        self._store.write_text(self._inventory(day), json.dumps({"files": files, "judged_as": judged_as}))
        return captures

    def judged_as(self, day: str) -> str | None:
        return remembered(self._inventory(day), dict[str, Any]).get("judged_as")

    def _inventory(self, day: str) -> Path:
        return self._store.inventories / f"{datetime.date.fromisoformat(day)}.json"
