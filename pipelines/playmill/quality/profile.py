"""All that the audits keep of one recording."""

from typing import NamedTuple

from playmill.model.records import Record


class Stretch(NamedTuple):
    kind: str
    start: int
    stop: int


class Longest(NamedTuple):
    """Of the runs in which a key is down, or of those in which it is up."""

    start: int
    stop: int
    runner_up: int
    runs: int


class Profile(Record):
    rows: int
    stretches: list[Stretch]
    held: dict[str, Longest]
    released: dict[str, Longest]
    explained_by_shift: list[float]
    look: list[list[list[float]]] | None
    """The mean picture, very small, as it is stored."""
    effects: list[dict[str, list[int]]]
    """Each control's correlation in percent with each feature of what is seen, for a shift of 0 and of 1."""
    correlations: dict[str, str] = {}
    """The same for each of `cross_correlation.SHIFTS`, packed."""
    ranges: dict[str, tuple[float, float]]
    motion_timeline: list[float]
    action_timeline: list[float]
