"""The verdicts that compare recordings: copies count once, and a dataset has one schema."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from playmill.captures.paths import copy_precedence
from playmill.model.errors import SettingsError
from playmill.model.schema import Schema
from playmill.quality.finding import Finding
from playmill.sessions.session import Session
from playmill.sessions.verdict import Verdict


@dataclass(frozen=True)
class Selection:
    verdicts: list[Verdict]
    schema: Schema | None
    """None when no recording is valid."""
    warnings: list[str]

    def valid(self) -> list[tuple[Verdict, Session]]:
        return _valid(self.verdicts)

    def with_findings(self, findings: Sequence[Finding]) -> "Selection":
        """Each finding becomes a warning of its recording, or else of the dataset."""
        told = defaultdict(list)
        for finding in findings:
            told[finding.recording].append(str(finding))
        verdicts = [
            replace(each, warnings=(*each.warnings, *told[each.path])) if each.path in told else each
            for each in self.verdicts
        ]
        return Selection(verdicts, self.schema, self.warnings + told[None])

    @property
    def has_waiting(self) -> bool:
        return any(verdict.status == "waiting" for verdict in self.verdicts)


def select(verdicts: list[Verdict], schema_from: str | None, current: Schema | None) -> Selection:
    """`current` is the last version's schema, which stays for as long as any recording has it."""
    verdicts = _without_copies(verdicts)
    votes = Counter(session.sample_schema for _, session in _valid(verdicts))
    if not votes:
        return Selection(verdicts, None, [])
    commonest = votes.most_common(1)[0][0]
    if schema_from:
        schema = _schema_of(schema_from, verdicts, votes)
    else:
        schema = current if current and current in votes else commonest

    warnings = []
    if 2 * votes[schema] < votes.total() and not schema_from:
        other = next(each for each, _ in votes.most_common() if each != schema)
        example = next(verdict for verdict, session in _valid(verdicts) if session.sample_schema == other)
        warnings.append(
            f"Most recordings ({votes.total() - votes[schema]} of {votes.total()}) do not have the "
            f"dataset's schema. To build from those like {example.path}, set schema_from to that path."
        )
    return Selection([_held_to(schema, verdict) for verdict in verdicts], schema, warnings)


def _valid(verdicts: list[Verdict]) -> list[tuple[Verdict, Session]]:
    return [(verdict, verdict.session) for verdict in verdicts if verdict.status == "valid" and verdict.session]


def _without_copies(verdicts: list[Verdict]) -> list[Verdict]:
    originals: dict[str, str] = {}
    copies = {}
    by_precedence = sorted(_valid(verdicts), key=lambda pair: copy_precedence(pair[0].path))
    for verdict, session in by_precedence:
        original = originals.setdefault(session.content, verdict.path)
        if original != verdict.path:
            copies[verdict.path] = verdict.overruled("duplicate", f"it is a copy of {original}, which is used.")
    return [copies.get(verdict.path, verdict) for verdict in verdicts]


def _schema_of(path: str, verdicts: list[Verdict], votes: Counter[Schema]) -> Schema:
    wanted = path.replace("\\", "/").removeprefix("./")
    for verdict in verdicts:
        if verdict.path == wanted and verdict.session and verdict.session.sample_schema in votes:
            return verdict.session.sample_schema
    raise SettingsError(
        f"schema_from names {path}, which is not a valid recording under the captures: "
        "give a path as `playmill status` shows it."
    )


def _held_to(schema: Schema, verdict: Verdict) -> Verdict:
    if verdict.status != "valid" or not verdict.session or verdict.session.sample_schema == schema:
        return verdict
    return verdict.overruled(
        "rejected",
        f"it holds {verdict.session.sample_schema}, but the dataset holds {schema}. "
        "Give it a capture folder and store of its own, or set schema_from to its path.",
    )
