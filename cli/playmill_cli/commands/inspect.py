from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from playmill.errors import SettingsError
from playmill.formats.reader import Source
from playmill.quality.alone import action_lag
from playmill.quality.audit import audit, worst_first
from playmill.quality.audited import Audited
from playmill.sessions.ingest import examine
from playmill.sessions.intake import wanted_names
from playmill.sessions.session import Session
from playmill.sessions.verdict import judge
from playmill.settings import Settings
from playmill_cli.output import Output


def inspect(file: Path, settings: Settings, output: Output) -> None:
    if not file.exists() and (settings.captures / file).exists():  # A path as `status` shows it.
        file = settings.captures / file
    wanted = wanted_names()
    parts = sorted(each for each in file.iterdir() if wanted.is_part(each.name)) if file.is_dir() else []
    if not (parts or file.is_file()):
        raise SettingsError(f"{file} is not a file or a folder of T.E.D.D. JPEGs: give the path of one recording.")
    source = Source(file, settings, parts)
    with output.task("Reading", sum(each.stat().st_size for each in source.files)) as advance:
        outcome = examine(source, advance)
    verdict = judge(str(file), "", outcome, settings)
    facts: dict[str, Any] = {}
    if isinstance(outcome, Session) and outcome.profile:
        audited = Audited(file.name, outcome.profile, outcome.timing(settings))
        findings = worst_first(audit([audited], timeline=outcome.sample_schema.timeline))
        verdict = replace(verdict, warnings=(*verdict.warnings, *map(str, findings)))
        late = action_lag(audited)
        facts = _facts(outcome, settings) | {"action_lag": "cannot tell" if late is None else f"{late} steps"}

    result = verdict.as_json() | facts
    del result["day"]
    output.answer(result)
    output.say(f"{file}: {verdict.reason or f'valid, {verdict.samples:,} samples.'}", "bold")
    output.table((name.replace("_", " "), _as_text(value)) for name, value in facts.items() if value)
    for warning in verdict.warnings:
        output.note(f"Warning: {warning}", "yellow")
    if verdict.status != "valid":
        raise typer.Exit(1)


def _facts(session: Session, settings: Settings) -> dict[str, Any]:
    schema, timing = session.sample_schema, session.timing(settings)
    return {
        "format": session.format,
        "holds": str(schema),
        "rows": session.rows,
        "episodes": session.tallies[timing].episodes,
        "distinct_frames": session.kept.get("frames", 0),
        "action_timing": timing,
        "classes": {schema.class_name(label): count for label, count in session.tallies[timing].classes.items()},
    }


def _as_text(value: object) -> str:
    return ", ".join(f"{key}: {count}" for key, count in value.items()) if isinstance(value, dict) else str(value)
