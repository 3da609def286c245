"""Runs the audits that need only the recordings' profiles."""

from collections.abc import Iterable, Sequence

from playmill.quality.alone import lag_findings, stretch_findings
from playmill.quality.echoes import Echoes
from playmill.quality.finding import Audited, Finding
from playmill.quality.keys import key_findings
from playmill.quality.labels import label_findings
from playmill.quality.looks import look_findings


def audit(recordings: Sequence[Audited], *, timeline: bool) -> list[Finding]:
    lagging = [finding for each in recordings for finding in lag_findings(each, timeline=timeline)]
    looks = list(look_findings(recordings))
    # Late actions or a turned picture would also make the controls seem to mean something else.
    explained = {finding.recording for finding in lagging + looks}
    rest = [each for each in recordings if each.path not in explained]
    echoes = Echoes(rest)
    labels = list(label_findings(rest, echoes))
    relabelled = {finding.recording for finding in labels}
    lagging += [finding for each in rest if each.path not in relabelled for finding in echoes.lag_findings(each)]
    return [
        *(finding for each in recordings for finding in stretch_findings(each)),
        *key_findings(recordings),
        *lagging,
        *looks,
        *labels,
    ]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.rows)
