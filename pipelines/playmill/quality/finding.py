"""What an audit is given, and what it reports."""

import glob
import json
from typing import Literal, NamedTuple

from playmill.config.settings import Timing
from playmill.model.records import Record
from playmill.quality.profile import Profile

Kind = Literal[
    "frozen", "black", "idle", "dead_key", "stuck_key", "action_lag", "swapped_channels", "upside_down", "darker",
    "brighter", "label_range", "label_meaning", "repeats", "missing_class", "dropped_frames", "other_rate",
]  # fmt: skip

CUT = "Cut these rows in `playmill review`"


class Finding(Record):
    kind: Kind
    recording: str | None
    """None where it is about a whole split."""
    start: int
    stop: int
    """The rows from `start` up to but not including this."""
    evidence: str
    remedy: str
    setting: str | None
    """What removes it, as a line of playmill.toml."""
    rows: int
    """How many are affected, which is what makes one finding worse than another."""

    def __str__(self) -> str:
        place = f"rows {self.start} to {self.stop - 1}: " if self.recording else ""
        return f"{place}{self.evidence} {self.remedy}"


class Audited(NamedTuple):
    path: str
    profile: Profile
    timing: Timing
    task: str = ""

    def finding(
        self, kind: Kind, evidence: str, remedy: str, setting: str | None = None, rows: tuple[int, int] | None = None
    ) -> Finding:
        """By default it is about every row, and leaving the recording out removes it."""
        start, stop = rows or (0, self.profile.rows)
        return Finding(
            kind=kind,
            recording=self.path,
            start=start,
            stop=stop,
            evidence=evidence,
            remedy=remedy,
            setting=setting or excluding(self.path),
            rows=stop - start,
        )


def excluding(path: str) -> str:
    """A glob with no slash would also name files of that name in every folder."""
    return f"exclude = {json.dumps([glob.escape(path if '/' in path else f'./{path}')], ensure_ascii=False)}"
