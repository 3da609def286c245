import re
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from playmill.config.settings import Settings
from playmill.formats.reader import Source
from playmill.formats.registry import wanted_names
from playmill.model.errors import SettingsError
from playmill.quality.alone import action_lag
from playmill.quality.audit import audit, worst_first
from playmill.quality.finding import Audited, Finding
from playmill.sessions.ingest import examine
from playmill.sessions.session import Session
from playmill.sessions.verdict import judge
from playmill_cli.destinations import destination
from playmill_cli.output import Output

_PREVIEW_ROWS, _PREVIEW_LEAD = 100, 10


def inspect(file: Path, preview: Path | None, rows: str | None, settings: Settings, output: Output) -> None:
    source = _source(file, settings)
    preview = destination(preview, settings, ".gif") if preview else None
    if rows and not (preview and re.fullmatch(r"[0-9]*:[0-9]*", rows)):
        raise SettingsError("--rows takes FIRST:END, as in --rows 100:200, and goes with --preview.")
    with tempfile.TemporaryDirectory(prefix="playmill-") if preview else nullcontext() as scratch:
        folder = Path(scratch) if scratch else None
        with output.task("Reading", source.size) as advance:
            outcome = examine(source, advance, folder)
        verdict, facts = judge(str(source.path), "", outcome, settings), {}
        if isinstance(outcome, Session) and outcome.profile:
            audited = Audited(source.path.name, outcome.profile, outcome.timing(settings))
            findings = worst_first(audit([audited], timeline=outcome.sample_schema.timeline))
            verdict = replace(verdict, warnings=(*verdict.warnings, *map(str, findings)))
            facts = _facts(outcome, settings) | {"action_lag": action_lag(audited)}
            if preview and folder:
                _save_preview(outcome, folder, _stretch(rows, findings, outcome.rows), preview, settings)
                facts["preview"] = str(preview)

    result = verdict.as_json() | facts
    del result["day"]
    output.answer(result)
    output.say(f"{source.path}: {verdict.reason or f'valid, {verdict.samples:,} samples.'}", "bold")
    output.table((name.replace("_", " "), text) for name, value in facts.items() if (text := _as_text(name, value)))
    for warning in verdict.warnings:
        output.note(f"Warning: {warning}", "yellow")
    if verdict.status != "valid":
        raise typer.Exit(1)


def _source(file: Path, settings: Settings) -> Source:
    if not file.exists() and (settings.captures / file).exists():  # A path as `status` shows it.
        file = settings.captures / file
    wanted = wanted_names()
    parts = sorted(each for each in file.iterdir() if wanted.is_part(each.name)) if file.is_dir() else []
    if not (parts or file.is_file()):
        raise SettingsError(f"{file} is not a file or a folder of T.E.D.D. JPEGs: give the path of one recording.")
    return Source(file, settings, parts)


def _stretch(asked: str | None, findings: list[Finding], count: int) -> range:
    """By default, from just before the worst finding."""
    if not asked:
        first = max(0, findings[0].start - _PREVIEW_LEAD) if findings else 0
        return range(count)[first : first + _PREVIEW_ROWS]
    stretch = range(count)[slice(*(int(end) if end else None for end in asked.split(":")))]
    if not stretch:
        raise SettingsError(f"--rows {asked} holds none of the recording's rows, which are 0:{count}.")
    return stretch


def _save_preview(session: Session, folder: Path, rows: range, file: Path, settings: Settings) -> None:
    from playmill.review.footage import Footage
    from playmill.review.pictures import save_stretch

    save_stretch(Footage(session, folder, settings), rows, file)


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


def _as_text(name: str, value: object) -> str:
    if name == "action_lag":
        return "cannot tell" if value is None else str(value or "none")
    return ", ".join(f"{key}: {count}" for key, count in value.items()) if isinstance(value, dict) else str(value or "")
