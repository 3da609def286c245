"""A finding is what an audit reports: a fault in some rows, with its evidence and its remedy."""

import glob
import json
from typing import Literal

from playmill.model.messages import Message
from playmill.model.records import Record

Kind = Literal[
    "frozen", "black", "idle", "dead_key", "stuck_key", "action_lag", "swapped_channels", "upside_down", "darker",
    "brighter", "label_range", "label_meaning", "repeats", "missing_class", "dropped_frames", "other_rate",
]  # fmt: skip

CUT_THESE_ROWS = "Cut these rows in `playmill review`"
MEND_THE_CONTROLS = "Give it the same controls as the rest, or exclude it."


class Finding(Record):
    kind: Kind
    recording: str | None
    """The recording's path, or None for a finding about a whole split."""
    start: int
    stop: int
    """The end of the faulty rows, which run from `start` up to but not including this."""
    evidence: str
    remedy: str
    setting: str | None
    """A line of playmill.toml that takes the faulty rows out, or mends them."""
    rows: int
    """How many rows are affected. The more there are, the worse the finding."""
    lag: int | None = None
    """The `action_lag` for a `[[sync]]` table that mends this recording. 0 means that its present table is wrong."""

    def __str__(self) -> str:
        place = f"rows {self.start} to {self.stop - 1}: " if self.recording else ""
        return f"{place}{self.evidence} {self.remedy}"

    def as_message(self) -> Message:
        return Message(self.kind, str(self))


def excluding(path: str) -> str:
    """Returns the `exclude = [...]` line of playmill.toml that matches exactly this path, and no namesake elsewhere."""
    return f"exclude = {json.dumps([glob.escape(path if '/' in path else f'./{path}')], ensure_ascii=False)}"
