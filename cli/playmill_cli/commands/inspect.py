import re
import tempfile
from pathlib import Path
from typing import Any

import typer

from playmill.config.settings import Settings
from playmill.config.stages import ReadSettings, SelectSettings
from playmill.formats.reader import Source
from playmill.formats.registry import wanted_names
from playmill.model.errors import SettingsError
from playmill.model.names import FRAMES
from playmill.quality.audit import Audit, worst_first
from playmill.quality.finding import Audited, Finding
from playmill.quality.lag import action_lag
from playmill.quality.profiling import profile_of
from playmill.sessions.reading import examine
from playmill.sessions.selection import judge
from playmill.sessions.session import Session
from playmill_cli.destinations import destination
from playmill_cli.output import Output

_PREVIEW_ROWS, _PREVIEW_LEAD = 100, 10


def inspect(file: Path, preview: Path | None, rows: str | None, settings: Settings, output: Output) -> None:
    source = _source(file, settings)
    preview = destination(preview, settings, ".gif") if preview else None
    if rows and not (preview and re.fullmatch(r"[0-9]*:[0-9]*", rows)):
        raise SettingsError("--rows takes FIRST:END, as in --rows 100:200, and goes with --preview.")
    with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
        folder = Path(scratch)
        with output.task("Reading", source.size) as advance:
            outcome = examine(source, advance, folder, keeps_images=bool(preview))
        verdict, facts = judge(str(source.path), "", outcome, SelectSettings.of(settings)), {}
        if isinstance(outcome, Session):
            audited = Audited(source.path.name, profile_of(outcome, folder), outcome.timing(settings.action_timing))
            findings = worst_first(Audit([audited], outcome.sample_schema.timeline).findings())
            verdict = verdict._replace(warnings=(*verdict.warnings, *map(str, findings)))
            facts = _facts(outcome, settings) | {"action_lag": action_lag(audited)}
            if preview:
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
    return Source(file, ReadSettings.of(settings), parts, () if parts else wanted.files_beside(file))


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
    schema, timing = session.sample_schema, session.timing(settings.action_timing)
    return {
        "format": session.format,
        "holds": str(schema),
        "rows": session.rows,
        "episodes": session.tallies[timing].episodes,
        "distinct_frames": session.kept.get(FRAMES, 0),
        "action_timing": timing,
        "classes": {schema.class_name(label): count for label, count in session.tallies[timing].classes.items()},
    }


def _as_text(name: str, value: object) -> str:
    if name == "action_lag":
        return "cannot tell" if value is None else str(value or "none")
    return ", ".join(f"{key}: {count}" for key, count in value.items()) if isinstance(value, dict) else str(value or "")
