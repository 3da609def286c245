"""Runs the audits: makes a profile of each session, and compares the profiles to find faults."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from playmill.captures.paths import task_in
from playmill.config.settings import Timing
from playmill.config.stages import AuditSettings
from playmill.model.errors import listed
from playmill.model.messages import Message
from playmill.model.names import OBS
from playmill.model.records import content_name
from playmill.quality.cross_correlation import Lagged, compare
from playmill.quality.finding import Finding
from playmill.quality.idle import idle_seconds_of, require_idle_seconds_fit
from playmill.quality.lag import lag_findings, timing_that_fits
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
from playmill.storage.seals import seal
from playmill.storage.store import Store

AUDIT_REVISION = 3
"""The version of the audits. Raise it when a profile or a finding would change, so that stored ones are made again."""

_SESSIONS_A_TASK = 16


@dataclass(frozen=True)
class Audit:
    """The profiles of a dataset's recordings, in the dataset's order."""

    recordings: list[Profile]
    timeline: bool
    entries: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the entries of `action` and of `obs`."""

    @np.errstate(all="ignore")  # Recordings may hold any finite number.
    def findings(self) -> list[Finding]:
        grouped = scenes(self.recordings)
        found = [finding for scene in grouped for finding in _findings_of(scene)]
        if self.timeline and _has_lag(found) and (timing := self._timing_to_advise(grouped)):
            advice = {"remedy": f"Set action_timing={timing}.", "setting": f'action_timing = "{timing}"', "lag": None}
            found = [each.model_copy(update=advice) if each.kind == "action_lag" else each for each in found]
        return with_whole_folders(found, self.recordings)

    def warnings(self) -> Iterator[Message]:
        yield from unit_warnings(self.recordings, self.entries)
        if restless := [each.path for each in self.recordings if not each.has_rest and not each.is_from_events]:
            yield Message(
                "never_at_rest",
                f"idle_seconds finds nothing in {listed(restless, 3)}, where the controls are never all at rest. "
                "If a control rests at another value than 0, cut the idle rows in `playmill review`.",
            )

    def _timing_to_advise(self, grouped: list[list[Profile]]) -> Timing | None:
        """Returns the `action_timing` that would leave no recording with a lag, if there is one."""
        timing = timing_that_fits(self.recordings)
        if not timing or all(each.timing == timing for each in self.recordings):
            return None
        moved = ([replace(each, timing=timing) for each in scene] for scene in grouped)
        return None if any(_has_lag(_findings_of(scene)) for scene in moved) else timing


def _has_lag(findings: list[Finding]) -> bool:
    return any(finding.kind == "action_lag" for finding in findings)


def _findings_of(scene: Sequence[Profile]) -> list[Finding]:
    recorder_faults = [*reversal_findings(scene), *rate_findings(scene), *numbering_findings(scene)]
    # Each of those faults would also make the controls seem late, or seem to mean something else.
    explained = {finding.recording for finding in recorder_faults}
    rest = [each for each in scene if each.path not in explained]
    unlike = list(compare(rest))
    # A log of events has its clock checked as it is read, far more finely than by whole steps.
    by_rows = [each for each in rest if not each.is_from_events]
    late = [each for each in unlike if isinstance(each, Lagged) and not each.recording.is_from_events]
    lagging = list(lag_findings(by_rows, late))
    explained |= {finding.recording for finding in lagging}
    return [
        *among_peers(scene, stretch_findings),
        *among_peers(scene, key_findings),
        *dropped_frame_findings(scene),
        *lagging,
        *recorder_faults,
        *among_peers(scene, brightness_findings),
        *among_peers(scene, span_findings),
        *(each for each in unlike if isinstance(each, Finding) and each.recording not in explained),
    ]


def audit(
    store: Store, selected: Sequence[Selected], settings: AuditSettings, workers: Workers, progress: Progress
) -> Audit:
    """Loads each recording's profile, after making those that the store lacks."""
    if settings.idle_seconds:
        require_idle_seconds_fit(selected)
    stored = [find_profile(store, each.session, settings.idle_seconds) for each in selected]
    made: list[list[Profile]] = []
    if new := [each.session for each, profile in zip(selected, stored, strict=True) if not profile]:
        size = min(_SESSIONS_A_TASK, -(-len(new) // _SESSIONS_A_TASK))
        batches = [new[start : start + size] for start in range(0, len(new), size)]
        write = partial(write_profiles, store, idle_seconds=settings.idle_seconds)
        made = run_on(workers, write, batches, progress.task("Auditing", len(new)))
    new_profiles = chain.from_iterable(made)
    profiles = [profile or next(new_profiles) for profile in stored]
    for (path, _, session), profile in zip(selected, profiles, strict=True):
        profile.path, profile.task, profile.moved = path, _task_of(path, session), session.action_lag
        profile.timing = session.timing(settings.action_timing)
    schema = selected[0].session.sample_schema
    return Audit(profiles, schema.timeline, schema.controls | {OBS: schema.state_names})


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
        Path(profile_file(store, session, idle_seconds)).write_bytes(seal(PROFILE_JSON.dump_json(profiles[-1])))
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
