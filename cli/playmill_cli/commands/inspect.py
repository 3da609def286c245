import re
import tempfile
from pathlib import Path
from typing import Any

import typer

from playmill.captures.scan import Capture
from playmill.config.settings import Settings
from playmill.config.stages import AuditSettings, SelectSettings
from playmill.model.errors import SettingsError, inline
from playmill.quality.audit import audit_alone, worst_first
from playmill.quality.finding import Finding
from playmill.quality.lag import action_lag
from playmill.sessions.selection import Verdict, count_statuses, judge
from playmill.sessions.session import Session
from playmill.sessions.survey import look_at, path_under_captures, recordings_at, survey
from playmill_cli.destinations import destination
from playmill_cli.output import Output
from playmill_cli.verdicts import (
    clock_as_text,
    clock_of,
    facts_of,
    report_kinds,
    report_reasons,
    report_warnings,
    show_facts,
)

_PREVIEW_ROWS, _PREVIEW_LEAD = 100, 10


def inspect(path: Path, preview: Path | None, rows: str | None, settings: Settings, output: Output) -> None:
    captures = recordings_at(path, settings)
    preview = destination(preview, settings, ".gif") if preview else None
    if rows and not (preview and re.fullmatch(r"[0-9]*:[0-9]*", rows)):
        raise SettingsError("Use --rows with --preview, as in --preview out.gif --rows 100:200.")
    if preview and len(captures) > 1:
        raise SettingsError(f"--preview shows one recording, and {path} has several, such as {captures[0].path}.")
    if len(captures) == 1:
        verdicts = [_inspect_one(captures[0], path, preview, rows, settings, output)]
    else:
        verdicts = _inspect_several(captures, path, settings, output)
    if any(verdict.status != "valid" for verdict in verdicts):
        raise typer.Exit(1)


def _inspect_one(
    capture: Capture, path: Path, preview: Path | None, rows: str | None, settings: Settings, output: Output
) -> Verdict:
    shown = path if path.exists() or not capture.location.exists() else settings.captures / path
    with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
        folder = Path(scratch)
        with output.task("Reading", capture.stamp.size) as advance:
            outcome = look_at(capture, settings, advance, folder, keeps_images=bool(preview))
        verdict = judge(str(shown), "", outcome, SelectSettings.of(settings), path_under_captures(capture, settings))
        facts = {}
        if isinstance(outcome, Session):
            audited = audit_alone(outcome, folder, path_under_captures(capture, settings), AuditSettings.of(settings))
            (profile,), findings = audited.recordings, worst_first(audited.findings())
            verdict = verdict._replace(warnings=(*verdict.warnings, *(each.as_message() for each in findings)))
            facts = facts_of([outcome], settings) | {"action_lag": action_lag(profile)} | clock_of(outcome)
            if preview:
                from playmill.review.footage import Footage
                from playmill.review.pictures import save_stretch

                save_stretch(Footage(outcome, folder, settings), _stretch(rows, findings, outcome.rows), preview)
                facts["preview"] = str(preview)

    output.answer(_without_day(verdict) | facts | {"recordings": [_without_day(verdict)]})
    reason = (verdict.reason or f"valid, {verdict.samples:,} samples.").removesuffix(inline(verdict.lines))
    output.say(f"{shown}: {reason}", "bold")
    for line in verdict.lines:
        output.say(f"  {line}", "bold")
    if facts:
        show_facts(facts, output)
    for warning in verdict.warnings:
        output.note(f"Warning: {warning}", "yellow")
    return verdict


def _inspect_several(captures: list[Capture], path: Path, settings: Settings, output: Output) -> list[Verdict]:
    verdicts = survey(captures, settings, output)
    report_reasons(verdicts, output)
    report_warnings(verdicts, output)
    kinds, samples = report_kinds(verdicts, settings, output), sum(each.samples for each in verdicts)
    if clocks := [(each.path, clock_as_text(found["clock"])) for each in verdicts if (found := clock_of(each.session))]:
        output.say("Their clocks:", "bold")
        output.table(clocks)
    worst = next((each for each in verdicts if each.status != "valid"), Verdict("", "", "valid"))
    warnings = tuple(dict.fromkeys(warning for each in verdicts for warning in each.warnings))
    whole = _without_day(worst._replace(path=str(path), samples=samples, warnings=warnings))
    totals = {name: sum(kind[name] for kind in kinds) for name in ("rows", "episodes", "distinct_frames")}
    output.answer(
        (kinds[0] if kinds else {}) | whole | totals | {"kinds": kinds, "recordings": list(map(_without_day, verdicts))}
    )
    output.say(f"{path}: {count_statuses(verdicts) or 'all excluded'}, {samples:,} samples.", "bold")
    return verdicts


def _without_day(verdict: Verdict) -> dict[str, Any]:
    return {name: value for name, value in verdict.as_json().items() if name != "day"} | clock_of(verdict.session)


def _stretch(asked: str | None, findings: list[Finding], count: int) -> range:
    """Returns which of a recording's `count` rows to preview.

    `asked` is the text of `--rows`, such as "100:200", and it is an error if that holds no row. Without it, the preview
    starts just before the first of `findings`, or else at row 0.
    """
    if not asked:
        first = max(0, findings[0].start - _PREVIEW_LEAD) if findings else 0
        return range(count)[first : first + _PREVIEW_ROWS]
    stretch = range(count)[slice(*(int(end) if end else None for end in asked.split(":")))]
    if not stretch:
        raise SettingsError(f"--rows {asked} holds none of the recording's rows, which are 0:{count}.")
    return stretch
