"""The audits, as a stage: a profile of each session, and then the findings that come from comparing those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import pydantic

from playmill.config.stages import AuditSettings
from playmill.quality.cross_correlation import CrossCorrelations
from playmill.quality.finding import Audited, Finding
from playmill.quality.keys import key_findings
from playmill.quality.labels import label_findings
from playmill.quality.lag import lag_findings
from playmill.quality.looks import look_findings
from playmill.quality.profile import PROFILE_JSON, Profile
from playmill.quality.profiling import profile_of
from playmill.quality.stretches import stretch_findings
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import results_of
from playmill.runtime.workers import Workers
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session
from playmill.storage.store import Store, read_file

AUDIT_REVISION = 1
"""Raise it when a profile or a finding would come out differently. No recording is read again."""

_SESSIONS_A_TASK = 16


@dataclass(frozen=True)
class Audit:
    recordings: list[Audited]
    timeline: bool

    def findings(self) -> list[Finding]:
        recordings, timeline = self.recordings, self.timeline
        lagging = list(lag_findings(recordings, timeline=timeline))
        looks = list(look_findings(recordings))
        # Late actions or a turned picture would also make the controls seem to mean something else.
        explained = {finding.recording for finding in lagging + looks}
        rest = [each for each in recordings if each.path not in explained]
        correlations = CrossCorrelations(rest)
        labels = list(label_findings(rest, correlations))
        relabelled = {finding.recording for finding in labels}
        lagging += [each for each in correlations.lag_findings() if each.recording not in relabelled]
        return [
            *(finding for each in recordings for finding in stretch_findings(each)),
            *key_findings(recordings),
            *lagging,
            *looks,
            *labels,
        ]


def audit(
    store: Store, selected: Sequence[Selected], settings: AuditSettings, workers: Workers, progress: Progress
) -> Audit:
    profiles = {each.session.name: find_profile(store, each.session.name) for each in selected}
    if new := [each for _, _, each in selected if not profiles[each.name]]:
        size = min(_SESSIONS_A_TASK, -(-len(new) // _SESSIONS_A_TASK))
        batches = [new[start : start + size] for start in range(0, len(new), size)]
        with (
            progress.task("Auditing", len(new)) as advance,
            workers.start(partial(write_profiles, store), batches, advance) as futures,
        ):
            profiles |= dict(zip((session.name for session in new), chain(*results_of(futures)), strict=True))
    audited = [
        Audited(path, profile, session.timing(settings.action_timing))
        for path, _, session in selected
        if (profile := profiles[session.name])
    ]
    return Audit(audited, selected[0].session.sample_schema.timeline)


def write_profiles(store: Store, sessions: Sequence[Session], advance: Advance) -> list[Profile]:
    """A task. A profile is quick to make again, so it has no checksum, and a torn one counts as missing."""
    profiles = []
    for session in sessions:
        profiles.append(profile_of(session, store.sessions / session.name))
        Path(profile_file(store, session.name)).write_bytes(PROFILE_JSON.dump_json(profiles[-1]))
        advance(1)
    return profiles


def find_profile(store: Store, session: str) -> Profile | None:
    try:
        return PROFILE_JSON.validate_json(read_file(profile_file(store, session)))
    except (FileNotFoundError, pydantic.ValidationError):
        return None


def profile_file(store: Store, session: str) -> str:
    return f"{store.sessions}/{session}/profile-{AUDIT_REVISION}.json"


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.rows)
