"""Runs the audits: makes a profile of each session, and compares the profiles to find faults."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from playmill.captures.paths import task_in
from playmill.config.stages import AuditSettings
from playmill.model.errors import listed
from playmill.model.messages import Message
from playmill.model.names import OBS
from playmill.model.records import content_name
from playmill.quality.finding import MEND_THE_CONTROLS, Finding
from playmill.quality.idle import idle_seconds_of, require_idle_seconds_fit
from playmill.quality.judging import Case, can_be_judged, judge_game
from playmill.quality.lag import lag_findings
from playmill.quality.outliers import (
    brightness_findings,
    numbering_findings,
    reversal_findings,
    span_findings,
    with_whole_folders,
)
from playmill.quality.pace import dropped_frame_findings, rate_findings
from playmill.quality.peers import among_peers, scenes
from playmill.quality.profile import PROFILE_JSON, Profile
from playmill.quality.profiling import profile_of
from playmill.quality.stretches import key_findings, stretch_findings
from playmill.quality.units import unit_warnings
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.workers import Workers, run_on
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session
from playmill.storage.files import read_cache
from playmill.storage.store import Store
from playmill.timed.actions import Judgement, judge_alone

AUDIT_REVISION = 4
"""The version of the audits. Raise it when a profile or a finding would change, so that stored ones are made again."""

_SESSIONS_A_TASK = 16
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Audit:
    """The profiles of a dataset's recordings, in the dataset's order."""

    recordings: list[Profile]
    timeline: bool
    entries: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the entries of `action` and of `obs`."""

    @cached_property
    @np.errstate(all="ignore")  # Recordings may hold any finite number.
    def scenes(self) -> list[tuple[list[Profile], list[Finding]]]:
        """The recordings of each scene, with the faults of their recorders, which rule out judging their actions."""
        grouped = scenes(self.recordings)
        return [(each, [*reversal_findings(each), *rate_findings(each), *numbering_findings(each)]) for each in grouped]

    @np.errstate(all="ignore")
    def findings(self) -> list[Finding]:
        found = list(lag_findings(self.recordings, is_timeline=self.timeline))
        for scene, recorder_faults in self.scenes:
            found += [*among_peers(scene, stretch_findings), *among_peers(scene, key_findings)]
            found += [*dropped_frame_findings(scene), *recorder_faults]
            turned = {each.recording for each in recorder_faults if each.kind in ("upside_down", "swapped_channels")}
            upright = [each for each in scene if each.path not in turned]
            found += [*among_peers(upright, brightness_findings), *among_peers(scene, span_findings)]
        odd = ((each, meaning) for each in self.recordings if (meaning := each.judged.meaning))
        found += [each.finding("label_meaning", meaning, MEND_THE_CONTROLS) for each, meaning in odd]
        return with_whole_folders(found, self.recordings)

    def warnings(self) -> Iterator[Message]:
        yield from unit_warnings(self.recordings, self.entries)
        if restless := [each.path for each in self.recordings if not each.has_rest and not each.is_from_events]:
            yield Message(
                "never_at_rest",
                f"idle_seconds finds nothing in {listed(restless, 3)}, where the controls are never all at rest. "
                "If a control rests at another value than 0, cut the idle rows in `playmill review`.",
            )


def audit(
    store: Store, selected: Sequence[Selected], settings: AuditSettings, workers: Workers, progress: Progress
) -> Audit:
    """Loads each recording's profile, after making those that the store lacks, and has its actions judged."""
    if settings.idle_seconds:
        require_idle_seconds_fit(selected)

    def run(function: Callable[[Sequence[Item], Advance], list[Result]], items: list[Item]) -> list[Result]:
        size = min(_SESSIONS_A_TASK, -(-len(items) // _SESSIONS_A_TASK)) or 1
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        return list(chain(*run_on(workers, function, batches, progress.task("Auditing", len(items))))) if items else []

    stored = [find_profile(store, each.session, settings.idle_seconds) for each in selected]
    new = [each.session for each, profile in zip(selected, stored, strict=True) if not profile]
    new_profiles = iter(run(partial(write_profiles, store, idle_seconds=settings.idle_seconds), new))
    profiles = [profile or next(new_profiles) for profile in stored]
    for (path, _, session), profile in zip(selected, profiles, strict=True):
        profile.path, profile.task, profile.moved = path, _task_of(path, session), session.action_lag
        profile.timing = session.timing(settings.action_timing)
    schema = selected[0].session.sample_schema
    audited = Audit(profiles, schema.timeline, schema.controls | {OBS: schema.state_names})
    sessions = {path: session for path, _, session in selected}
    for scene, recorder_faults in audited.scenes:
        cases, spoilt = [], {finding.recording for finding in recorder_faults}
        for each, session in ((each, sessions[each.path]) for each in scene if can_be_judged(each)):
            if each.path in spoilt:
                each.judged = Judgement()
            else:
                file = profile_file(store, session, settings.idle_seconds)
                cases.append(Case(each, session, file.rpartition("/")[0], file))
        judge_game(cases, run)
    return audited


@np.errstate(all="ignore")
def audit_alone(session: Session, folder: Path, path: str, settings: AuditSettings) -> Audit:
    """Audits the session in `folder` with no other to compare it with, and saves nothing."""
    profile = profile_of(session, folder, settings.idle_seconds)
    profile.path, profile.timing = path, session.timing(settings.action_timing)
    if can_be_judged(profile):
        profile.judged = judge_alone(Case(profile, session, str(folder), "").steps())
    return Audit([profile], session.sample_schema.timeline)


def _task_of(path: str, session: Session) -> str:
    """Returns the task by which a recording is grouped: its own task names joined, or else the one in its path."""
    return "\n".join(sorted(filter(None, session.tasks))) or task_in(path, session.conventions.own_folders)


def write_profiles(
    store: Store, sessions: Sequence[Session], advance: Advance, idle_seconds: float | None = None
) -> list[Profile]:
    """Measures each session, saves its profile in the session's folder, and returns the profiles. Workers run this."""
    profiles = []
    for session in sessions:
        profiles.append(profile_of(session, store.sessions / session.name, idle_seconds))
        profiles[-1].save(profile_file(store, session, idle_seconds))
        advance(1)
    return profiles


def find_profile(store: Store, session: Session, idle_seconds: float | None = None) -> Profile | None:
    """Loads a session's profile, or returns None if that is missing or damaged."""
    return read_cache(profile_file(store, session, idle_seconds), PROFILE_JSON.validate_json)


def profile_file(store: Store, session: Session, idle_seconds: float | None = None) -> str:
    # A session that is joined to others by name is measured under the joined schema.
    seconds = idle_seconds_of(session, idle_seconds)
    changes = seconds, session.fit and session.sample_schema, session.action_lag
    variant = f"-{content_name(*changes)}" if any(changes) else ""
    return f"{store.sessions}/{session.name}/profile-{AUDIT_REVISION}{variant}.json"


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.rows)
