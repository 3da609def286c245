"""What the store knows of the captures: each file's content and day, and each day's inventory."""

import datetime
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from playmill.captures.paths import day_in
from playmill.captures.scan import Capture
from playmill.store import Store


class Fingerprint(NamedTuple):
    content: str
    """A hash of the file's bytes."""
    format: str | None


class Catalog:
    def __init__(self, store: Store, captures: list[Capture]) -> None:
        self._store = store
        self.captures = captures
        self._days: dict[str, str] = _read_json(store.days)
        self._by_day: dict[str, list[Capture]] = {}
        known = _read_json(store.fingerprints)
        present = {capture.path for capture in captures}
        self.departed = {path: Fingerprint(*known[path]["fingerprint"]) for path in known.keys() - present}
        """Files that were read, and have gone since."""
        self._fingerprints = {
            capture.path: Fingerprint(*known[capture.path]["fingerprint"])
            for capture in captures
            if capture.path in known and tuple(known[capture.path]["stamp"]) == capture.stamp
        }

    def fingerprint(self, capture: Capture) -> Fingerprint | None:
        """None until the file has been read as it now is."""
        return self._fingerprints.get(capture.path)

    def day(self, capture: Capture) -> str:
        """An undated file that has not been read yet may still turn out to belong to an earlier day."""
        fingerprint = self.fingerprint(capture)
        return (
            day_in(capture.path)
            or (self._days.get(fingerprint.content) if fingerprint else None)
            or datetime.date.fromtimestamp(capture.stamp.modified_ns / 1e9).isoformat()
        )

    def day_of_departed(self, path: str) -> str:
        return day_in(path) or self._days[self.departed[path].content]

    def by_day(self) -> dict[str, list[Capture]]:
        if not self._by_day:
            days = defaultdict(list)
            for capture in self.captures:
                days[self.day(capture)].append(capture)
            self._by_day = dict(sorted(days.items()))
        return self._by_day

    def learn(self, fingerprints: dict[Capture, Fingerprint]) -> None:
        """Also forgets the files that have gone."""
        self._by_day, self.departed = {}, {}
        for capture, fingerprint in fingerprints.items():
            self._fingerprints[capture.path] = fingerprint
            self._days.setdefault(fingerprint.content, self.day(capture))
        known = {
            capture.path: {"stamp": capture.stamp, "fingerprint": self._fingerprints[capture.path]}
            for capture in self.captures
            if capture.path in self._fingerprints
        }
        self._store.write_text(self._store.days, json.dumps(self._days))
        self._store.write_text(self._store.fingerprints, json.dumps(known))

    def write_inventory(self, day: str, judged_as: str | None = None) -> list[Capture]:
        """Record the day's files and, once they have been judged, a name for them and for how."""
        judged_as = judged_as or self.judged_as(day)
        captures = self.by_day().get(day, [])
        files = [{"path": capture.path, "bytes": capture.stamp.size} for capture in captures]
        self._store.write_text(self._inventory(day), json.dumps({"files": files, "judged_as": judged_as}))
        return captures

    def judged_as(self, day: str) -> str | None:
        return _read_json(self._inventory(day)).get("judged_as")

    def _inventory(self, day: str) -> Path:
        return self._store.inventories / f"{datetime.date.fromisoformat(day)}.json"


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}
