"""The verdict on one recording, from its session and the settings."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from playmill.config.settings import Settings
from playmill.model.schema import LABEL
from playmill.sessions.ingest import Postponed
from playmill.sessions.session import Refusal, Session

Status = Literal["valid", "rejected", "duplicate", "excluded", "waiting"]


@dataclass(frozen=True)
class Verdict:
    path: str
    day: str
    status: Status
    samples: int = 0
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    session: Session | None = None
    """Present for every file that could be read, whatever its status."""

    def overruled(self, status: Status, reason: str) -> "Verdict":
        return replace(self, status=status, samples=0, reason=reason, warnings=())

    def as_json(self) -> dict[str, object]:
        names = ("path", "day", "status", "samples", "reason", "warnings")
        return {name: getattr(self, name) for name in names}


def count_statuses(verdicts: list[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in verdicts)
    return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())


def judge(path: str, day: str, outcome: Session | Refusal | Postponed, settings: Settings) -> Verdict:
    if isinstance(outcome, Postponed):
        return Verdict(path, day, "waiting", reason=outcome.reason)
    if isinstance(outcome, Refusal):
        return Verdict(path, day, "rejected", reason=outcome.reason)
    if reason := _why_unusable(outcome, settings):
        return Verdict(path, day, "rejected", reason=reason, session=outcome)

    tally = outcome.tallies[outcome.timing(settings)]
    samples, warnings = tally.samples, [outcome.damage] if outcome.damage else []
    if settings.keeps_rows_without_class:
        samples += tally.without_class
    elif tally.without_class:
        total = samples + tally.without_class
        warnings.append(f"dropped {tally.without_class} of {total} rows, whose keys match no class.")
    if outcome.conventions.timing_doubt and settings.action_timing is None:
        warnings.append(outcome.conventions.timing_doubt)
    return Verdict(path, day, "valid", samples, warnings=tuple(warnings), session=outcome)


def _why_unusable(session: Session, settings: Settings) -> str | None:
    tally, schema = session.tallies[session.timing(settings)], session.sample_schema
    if not tally.samples:
        cause = "keys that match a class" if tally.without_class else "an action taken on seeing it"
        return f"none of its {session.rows} rows has {cause}. Delete it, or add it to exclude."
    needed = settings.min_classes or session.conventions.min_classes
    if all(target.name != LABEL for target in schema.targets) or len(tally.classes) >= needed:
        return None
    names = [schema.class_name(label) for label in tally.classes]
    found = (
        f"no key was pressed in {tally.samples} samples"
        if names == ["none"]
        else f"its {tally.samples} samples have {len(names)} of the {needed} classes needed ({', '.join(names)})"
    )
    return f"{found}. {session.conventions.few_classes_remedy}, or set min_classes={len(names)}."
