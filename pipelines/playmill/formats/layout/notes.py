"""What the rules took a recording to mean, and why."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    """The texts give no counts, so that the sessions of one recorder can share them."""

    evidence: dict[str, str] = field(default_factory=dict)
    """By topic, such as `episodes`."""
    doubts: list[str] = field(default_factory=list)
    """Warnings, each with the setting that settles it."""
    timing_doubt: str | None = None
    are_by_name: bool = False
