"""What an audit reports."""

from typing import Literal

from playmill.records import Record

Kind = Literal[
    "frozen", "black", "idle", "dead_key", "stuck_key", "action_lag", "swapped_channels", "upside_down", "darker",
    "brighter", "label_range", "label_meaning", "repeats", "missing_class",
]  # fmt: skip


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
