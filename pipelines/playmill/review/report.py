"""One HTML file that shows a dataset and what is wrong with it. Pictures are rationed so that it stays small."""

import base64
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from playmill.config.settings import Settings
from playmill.merge.merged_set import MergedSet
from playmill.quality.audit import find_profile
from playmill.quality.finding import Finding
from playmill.review import drawing
from playmill.review.footage import Footage
from playmill.runtime.progress import Advance
from playmill.sessions.selection import Selection, Verdict
from playmill.sessions.session import Session
from playmill.storage.store import Store

_PICTURE_BYTES = 8_000_000
_MOST_ILLUSTRATED, _MOST_FINDINGS, _MOST_CLASSES = 300, 10_000, 40
_TILE_WIDTH = 168


def report_page(content: Mapping[str, Any]) -> str:
    """The content reaches the page only as JSON, which the script shows as text."""
    page, style, script = (
        resources.files("playmill.review").joinpath(f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    return Template(page).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        content=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
    )


def report_content(
    store: Store, settings: Settings, selection: Selection, merged: MergedSet, advance: Advance
) -> dict[str, Any]:
    """`advance` hears of each recording."""
    summary = merged.summary
    splits = {source.path: list(source.episodes) for source in summary.sources}
    names = sorted(summary.classes.get("train", {}), key=lambda name: -summary.classes["train"][name])[:_MOST_CLASSES]
    recordings = []
    for verdict in selection.verdicts:
        recordings.append(verdict.as_json() | {"splits": splits.get(verdict.path, [])} | _timelines(store, verdict))
        advance(1)
    return {
        "captures": settings.captures.name,
        "schema": str(summary.sample_schema),
        "classNames": [name for name in summary.classes.get("train", {}) if name in names],
        "labelNames": summary.sample_schema.class_names,
        "splits": [
            {"name": name, "samples": count, "classes": summary.classes.get(name), "copycat": summary.copycat.get(name)}
            for name, count in summary.samples.items()
        ],
        "dropped": summary.dropped,
        "warnings": selection.warnings + summary.moves + summary.warnings,
        "findingCount": len(summary.findings),
        "findings": _findings(store, settings, selection, summary.findings[:_MOST_FINDINGS]),
        "days": _days(selection.verdicts, settings, set(names)),
        "recordings": recordings,
    }


def _findings(
    store: Store, settings: Settings, selection: Selection, findings: Sequence[Finding]
) -> list[dict[str, Any]]:
    sessions = {path: session for path, _, session in selection.recordings}
    shown, spent = [], 0
    for number, finding in enumerate(findings):
        session, pictures = sessions.get(finding.recording or ""), []
        if session and number < _MOST_ILLUSTRATED and spent < _PICTURE_BYTES:
            footage = Footage(session, store.sessions / session.name, settings)
            pictures = _illustrated(footage, finding)
            if finding.kind in ("swapped_channels", "upside_down", "darker", "brighter"):
                pictures += _usual_frame(store, settings, sessions, findings)
            spent += sum(len(picture["url"]) for picture in pictures)
        shown.append(finding.model_dump() | {"pictures": pictures})
    return shown


def _illustrated(footage: Footage, finding: Finding) -> list[dict[str, Any]]:
    """The rows themselves, between what came before and after."""
    start, stop, margin = finding.start, finding.stop, max(10, (finding.stop - finding.start) // 2)
    if not footage.has_frames:
        first, end = max(0, start - margin), min(footage.rows, stop + margin)
        picture = footage.plot(first, end, 5 * _TILE_WIDTH, (start, stop) if finding.rows < footage.rows else None)
        return [{"url": drawing.data_url(picture, "png"), "caption": f"observations, rows {first} to {end - 1}"}]
    rows = [(row, True) for row in np.unique(np.linspace(start, stop - 1, 3).astype(int)).tolist()]
    rows = [(start - 1, False)] * (start > 0) + rows + [(stop, False)] * (stop < footage.rows)
    return [
        {
            "url": drawing.data_url(footage.frame(row, _TILE_WIDTH)),
            "caption": f"row {row} · {footage.action(row)}",
            "inside": inside,
        }
        for row, inside in rows
    ]


def _usual_frame(
    store: Store, settings: Settings, sessions: dict[str, Session], findings: Sequence[Finding]
) -> list[dict[str, Any]]:
    suspects = {finding.recording for finding in findings}
    session = next((session for path, session in sessions.items() if path not in suspects), None)
    if session is None:
        return []
    picture = Footage(session, store.sessions / session.name, settings).frame(session.rows // 2, _TILE_WIDTH)
    return [{"url": drawing.data_url(picture), "caption": "another recording", "inside": False}]


def _timelines(store: Store, verdict: Verdict) -> dict[str, Any]:
    if not (verdict.session and (profile := find_profile(store, verdict.session.name))):
        return {}
    return {"rows": profile.rows, "motion": profile.motion_timeline, "actions": profile.action_timeline}


def _days(verdicts: Sequence[Verdict], settings: Settings, names: set[str]) -> list[dict[str, Any]]:
    by_day = defaultdict(list)
    for verdict in verdicts:
        by_day[verdict.day].append(verdict)
    days = []
    for day, some in sorted(by_day.items()):
        classes = Counter[str]()
        for session in (each.session for each in some if each.samples and each.session):
            counts = session.tallies[session.timing(settings.action_timing)].classes
            classes.update({session.sample_schema.class_name(label): count for label, count in counts.items()})
        days.append(
            {
                "day": day,
                "recordings": len(some),
                "rejected": sum(each.status == "rejected" for each in some),
                "samples": sum(each.samples for each in some),
                "classes": {name: count for name, count in classes.items() if name in names},
            }
        )
    return days
