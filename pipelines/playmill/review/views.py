"""Answers the review page's requests for pictures and timelines of some rows of one recording."""

from functools import lru_cache
from typing import Any

import numpy as np

from playmill.model.errors import PlaymillError
from playmill.review import drawing
from playmill.review.footage import Footage, Numbers
from playmill.review.overview import Overview
from playmill.review.tracks import timeline
from playmill.sessions.session import Session

_LARGEST_SIDE = 960
_OPEN_RECORDINGS = 4
_STRIP_BINS, _CARD_BINS, _WATCH_BINS = 50, 150, 900
_STRIP_CONTROLS, _CARD_VARIABLES = 8, 8
_STILL_WIDTH = 168
_LOSSLESS_PIXELS = 210 * 160
_KINDS_OF_LOOK = ("swapped_channels", "upside_down", "darker", "brighter")


class Views:
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._footage = lru_cache(_OPEN_RECORDINGS)(self._open)

    def session(self, name: str) -> Session:
        if not (verdict := self._overview.readable.get(name)) or not verdict.session:
            raise PlaymillError("That recording has changed since this page was loaded: load it again.")
        return verdict.session

    def strip(self, session: str, rows: range) -> dict[str, Any]:
        """Returns a timeline that is small enough for one line of the list of episodes."""
        footage = self._footage(session)
        controls = [] if footage.labels(slice(0)) is not None else _first(footage.controls, _STRIP_CONTROLS)
        return timeline(footage, rows, _STRIP_BINS, [footage.motion, *controls])

    def card(self, session: str, rows: range, kind: str) -> dict[str, Any]:
        """Returns what the page shows of a finding: its rows, with some of the rows before and after."""
        footage, margin = self._footage(session), max(10, len(rows) // 2)
        around = range(max(0, rows.start - margin), min(footage.rows, rows.stop + margin))
        variables = [] if footage.schema.images else _first(footage.variables, _CARD_VARIABLES)
        stills = []
        if footage.schema.images:
            inside = np.unique(np.linspace(rows.start, rows.stop - 1, 3).astype(int)).tolist()
            for row in (each for each in (rows.start - 1, *inside, rows.stop) if each in around):
                stills.append(_still(footage, row, f"row {row:,}: {footage.action(row)}", inside=row in rows))
            if kind in _KINDS_OF_LOOK and (usual := self._usual_footage(session)):
                stills.append(_still(usual, usual.rows // 2, "another recording", inside=False))
        lines = timeline(footage, around, _CARD_BINS, [*footage.controls, footage.motion, *variables])
        return {"stills": stills, "timeline": lines}

    def tracks(self, session: str, rows: range) -> dict[str, Any]:
        footage = self._footage(session)
        facts = {"rate": footage.steps_a_second(), "undrawn": footage.undrawn_variables}
        return timeline(footage, rows, _WATCH_BINS, footage.numbers()) | facts

    def steps(self, session: str, rows: range) -> list[dict[str, Any]]:
        """Returns each row's pictures and values together, so that the page cannot play its cameras out of step."""
        footage, chosen = self._footage(session), slice(rows.start, rows.stop, rows.step)
        values = np.hstack([each.read(chosen) for each in footage.numbers()])
        labels = footage.labels(chosen)
        return [
            {
                "row": row,
                "pictures": [camera(footage.image(each, row), footage.name_of(each)) for each in footage.schema.images],
                "remarks": ["The picture is missing or damaged, so this row is no sample."]
                * bool(footage.missing[row]),
                "class": None if labels is None else footage.class_name(int(labels[number])),
                "values": [each if np.isfinite(each) else None for each in values[number].tolist()],
            }
            for number, row in enumerate(rows)
        ]

    def _open(self, name: str) -> Footage:
        return Footage(self.session(name), self._overview.store.sessions / name, self._overview.settings)

    def _usual_footage(self, session: str) -> Footage | None:
        """Opens the nearest recording with no finding to compare with, since that is likely to have the same task."""
        suspects, recordings = {each.recording for each in self._overview.findings}, self._overview.selection.recordings
        own = next(number for number, each in enumerate(recordings) if each.session.name == session)
        folder = recordings[own].path.rpartition("/")[0]
        sound = [
            (each.path.rpartition("/")[0] != folder, abs(number - own), each.session.name)
            for number, each in enumerate(recordings)
            if each.path not in suspects
        ]
        return self._footage(min(sound)[2]) if sound else None


def camera(picture: drawing.Picture, caption: str) -> dict[str, str]:
    """Encodes a frame for the page. A small one is sent without loss, since JPEG's blocks show when it is enlarged."""
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    kind = "png" if picture.width * picture.height <= _LOSSLESS_PIXELS else "jpeg"
    return {"url": drawing.data_url(picture, kind), "caption": caption}


def _still(footage: Footage, row: int, caption: str, *, inside: bool) -> dict[str, Any]:
    return {"url": drawing.data_url(footage.frame(row, _STILL_WIDTH)), "caption": caption, "inside": inside}


def _first(numbers: list[Numbers], most: int) -> list[Numbers]:
    return [each._replace(names=each.names[:most]) for each in numbers]
