"""Puts the review page together as one HTML file. A report is that page with the server's answers inside it."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import resources
from string import Template
from typing import Any

import pydantic_core

from playmill.review.overview import Overview
from playmill.review.views import Views
from playmill.runtime.progress import Progress

_SCRIPTS = (
    "dom",
    "place",
    "project",
    "timeline",
    "labels",
    "episodes",
    "bulk",
    "findings",
    "moments",
    "dataset",
    "overlay",
    "player",
    "clock",
    "watch",
    "main",
)
_CARD_BYTES, _STRIP_BYTES, _MOMENT_BYTES = 8_000_000, 4_000_000, 2_000_000


def page(answers: Mapping[str, Any] | None = None) -> str:
    """Returns the review page as one HTML document, with its style and scripts inline.

    `answers` has the server's reply to each request. With it, the page is a report that needs no server. The replies
    are embedded as JSON, and never as markup.
    """
    script = '"use strict";\n' + "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    return Template(_read("page.html")).substitute(
        name="report" if answers else "review",
        connect="'none'" if answers else "'self'",
        style=_read("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        answers=as_json(answers).decode().replace("<", "\\u003c"),
    )


def as_json(answer: object) -> bytes:
    return pydantic_core.to_json(answer, inf_nan_mode="null")


def report(overview: Overview, progress: Progress) -> str:
    """Returns the HTML of a report: the review page as one file that needs no server.

    The pictures and timelines have a size limit, so the worst findings and the episodes of recordings with findings are
    drawn first, and others may be left out.
    """
    views, content = Views(overview), overview.as_json()
    recordings = content["recordings"]
    sessions = {each["path"]: each["session"] for each in recordings}
    cards, strips, moments = {}, {}, {}
    for finding in (each for each in overview.findings if each.recording):
        session, rows = sessions[finding.recording], range(finding.start, finding.stop)
        cards[f"{_question('card', session, rows)}&kind={finding.kind}"] = partial(
            views.card, session, rows, finding.kind
        )
    suspects = {finding.recording for finding in overview.findings}
    for episode in sorted(overview.episodes, key=lambda each: recordings[each["recording"]]["path"] not in suspects):
        if session := recordings[episode["recording"]]["session"]:
            rows = range(episode["start"], episode["stop"])
            strips[_question("strip", session, rows)] = partial(views.strip, session, rows)
    for surprise in overview.surprises:
        session, row = sessions[surprise["recording"]], surprise["row"]
        moments[_question("moment", session, range(row, row + 1))] = partial(views.moment, session, row)
    answers = {"overview": content, "edits": overview.decisions()}
    with progress.task("Drawing", _CARD_BYTES + _STRIP_BYTES + _MOMENT_BYTES) as advance:
        answers |= _within(_CARD_BYTES, cards.items(), advance) | _within(_STRIP_BYTES, strips.items(), advance)
        answers |= _within(_MOMENT_BYTES, moments.items(), advance)
    return page(answers)


def _question(view: str, session: str, rows: range) -> str:
    """Returns the request for a view of some rows, spelt as the page's script spells it, to key the embedded reply."""
    return f"{view}?session={session}&start={rows.start}&stop={rows.stop}"


def _within(
    budget: int, questions: Iterable[tuple[str, Callable[[], Any]]], advance: Callable[[int], None]
) -> dict[str, Any]:
    answers = {}
    for question, answer in questions:
        if budget <= 0:
            break
        answers[question] = answer()
        advance(size := min(budget, len(as_json(answers[question]))))
        budget -= size
    advance(budget)
    return answers


def _read(name: str) -> str:
    return resources.files("playmill.review").joinpath("page", name).read_text(encoding="utf-8")
