"""Answers the review page's requests for pictures and timelines of some rows of one recording."""

import statistics
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from playmill.config.settings import Settings
from playmill.loading.dataset import Dataset, open_with_recipe
from playmill.loading.shard_reader import read_table
from playmill.merge.samples import sample_ids
from playmill.model.errors import PlaymillError, listed
from playmill.model.names import LABEL, SAMPLE_ID
from playmill.model.schema import Stream
from playmill.review import drawing
from playmill.review.cameras import camera
from playmill.review.footage import Footage, Numbers, timeline
from playmill.review.overview import Overview
from playmill.sessions.session import Session
from playmill.tables.columns import Array
from playmill.versions.manifest import read_manifest

_MOST_STEPS = 8
_OPEN_RECORDINGS = 4
_STRIP_BINS, _CARD_BINS, _WATCH_BINS = 50, 150, 900
_STRIP_CONTROLS, _CARD_VARIABLES = 8, 8
_STILL_WIDTH = 168
_MOMENT_WIDTH, _MOMENT_MARGIN = 240, 10
_GAP = "The recording has a gap here, so this row is no sample."
# A session does not say which of its gaps are lost pictures, and which are rows that its reader left out.
_PERHAPS_LOST = "Some of this recording's pictures are missing or damaged, and this may be one."
_KINDS_OF_LOOK = ("swapped_channels", "upside_down", "darker", "brighter")

_MOST_NUMBERS = 32


class Views:
    def __init__(self, overview: Overview) -> None:
        self.overview = overview
        self._footage = lru_cache(_OPEN_RECORDINGS)(self._open)
        self._model_view = lru_cache(1)(partial(_ModelView, settings=overview.settings))
        self._opening = threading.Lock()

    def session(self, name: str) -> Session:
        if not (verdict := self.overview.readable.get(name)) or not verdict.session:
            raise PlaymillError("That recording has changed since this page was loaded: load it again.")
        return verdict.session

    def strip(self, session: str, rows: range) -> dict[str, Any]:
        """Returns the JSON of a small timeline of these rows, for one entry in the page's list of episodes."""
        footage = self._footage(session)
        controls = [] if footage.labels(slice(0)) is not None else _first(footage.controls, _STRIP_CONTROLS)
        return timeline(footage, rows, _STRIP_BINS, [footage.motion, *controls])

    def card(self, session: str, rows: range, kind: str) -> dict[str, Any]:
        """Returns the JSON that illustrates a finding of this `kind`: stills and a timeline of `rows` and a margin.

        For a fault of colour, brightness or orientation, it adds a still from a sound recording to compare with.
        """
        footage, margin = self._footage(session), max(10, len(rows) // 2)
        around = range(max(0, rows.start - margin), min(footage.rows, rows.stop + margin))
        variables = [] if footage.schema.images else _first(footage.variables, _CARD_VARIABLES)
        stills = []
        if footage.schema.images:
            inside = np.unique(np.linspace(rows.start, rows.stop - 1, 3).astype(int)).tolist()
            for row in (each for each in (rows.start - 1, *inside, rows.stop) if each in around):
                stills.append(_still(footage, row, f"row {row:,}: {footage.action(row)}", inside=row in rows))
            if kind in _KINDS_OF_LOOK and (usual := self._usual_footage(session)):
                stills.append(_still(usual, statistics.median_low(usual.spread(3)), "another recording", inside=False))
        lines = timeline(footage, around, _CARD_BINS, [*footage.controls, footage.motion, *variables])
        return {"stills": stills, "timeline": lines}

    def moment(self, session: str, row: int) -> dict[str, Any]:
        """Returns the JSON of one row, for a list of moments: its action, and its picture or the values around it."""
        footage = self._footage(session)
        if footage.schema.images:
            return {"action": footage.action(row), "url": drawing.data_url(footage.frame(row, _MOMENT_WIDTH))}
        around = range(max(0, row - _MOMENT_MARGIN), min(footage.rows, row + _MOMENT_MARGIN + 1))
        lines = timeline(footage, around, _STRIP_BINS, _first(footage.variables, _CARD_VARIABLES))
        return {"action": footage.action(row), "timeline": lines}

    def tracks(self, session: str, rows: range, delay: int) -> dict[str, Any]:
        footage = self._footage(session)
        facts = {"rate": footage.steps_a_second(), "undrawn": footage.undrawn_variables}
        return timeline(footage, rows, _WATCH_BINS, footage.numbers(delay), delay) | facts

    def controls(self, session: str, rows: range) -> dict[str, Any]:
        """Returns the JSON of a screen recording's overlay, and of its controls in each row. A missing row has None.

        They come apart from the pictures, so that the page can shift one against the other.
        """
        footage, chosen = self._footage(session), slice(rows.start, rows.stop)
        if not footage.overlay:
            raise PlaymillError("That is no screen recording, so it has no controls to draw over its pictures.")
        values = zip(footage.controls[0].read(chosen).tolist(), footage.missing[chosen], strict=True)
        return {"overlay": footage.overlay, "rows": [None if is_missing else each for each, is_missing in values]}

    def steps(self, session: str, rows: range, width: int | None = None) -> list[dict[str, Any]]:
        """Returns the JSON of each of `rows` for the page's player: every camera's picture, the class and the values.

        They come together, so that the page cannot play its cameras out of step. Pictures are exact, unless `width`
        gives the screen pixels across which each will be played.
        """
        footage = self._footage(session)
        steps: list[dict[str, Any]] = [step | {"pictures": []} for step in _without_pictures(footage, rows)]
        for stream in footage.schema.images:
            for step, rgb in zip(steps, footage.pixels(stream, rows), strict=True):
                step["pictures"].append(camera(rgb, footage.name_of(stream), width))
        return steps

    def samples(self, session: str, rows: range, width: int | None = None) -> list[dict[str, Any]]:
        """Returns the same as `steps`, but with each row's pictures and remarks as the model gets them.

        Those come from the current version, and it raises if there is none.
        """
        if not (version := self.overview.store.latest()):
            raise PlaymillError("There is no version to take the model's samples from yet: run `playmill run`.")
        with self._opening:
            model_view = self._model_view(version)
        as_given = model_view.steps(self.session(session).content, rows, width)
        recorded = _without_pictures(self._footage(session), rows)
        return [step | each for step, each in zip(recorded, as_given, strict=True)]

    def _open(self, name: str) -> Footage:
        overview, session = self.overview, self.session(name)
        scores = overview.step_scores.get(overview.readable[name].path)
        return Footage(session, overview.store.sessions / name, overview.settings, scores)

    def _usual_footage(self, session: str) -> Footage | None:
        """Opens a recording that has no finding, to show beside `session`. Returns None if there is none.

        It prefers the nearest in the same folder, which is likely to have the same task.
        """
        suspects, recordings = {each.recording for each in self.overview.findings}, self.overview.selection.recordings
        own = next(number for number, each in enumerate(recordings) if each.session.name == session)
        folder = recordings[own].path.rpartition("/")[0]
        sound = [
            (each.path.rpartition("/")[0] != folder, abs(number - own), each.session.name)
            for number, each in enumerate(recordings)
            if each.path not in suspects
        ]
        return self._footage(min(sound)[2]) if sound else None


def _without_pictures(footage: Footage, rows: range) -> list[dict[str, Any]]:
    """Returns the JSON of each row's class, values and remarks, for the player."""
    chosen = slice(rows.start, rows.stop, rows.step)
    values = np.hstack([each.read(chosen) for each in footage.numbers()])
    labels, gap = footage.labels(chosen), [_GAP, _PERHAPS_LOST] if footage.has_lost_pictures else [_GAP]
    return [
        {
            "row": row,
            "is_missing": bool(footage.missing[row]),
            "remarks": gap if footage.missing[row] and not footage.overlay else [],
            "class": None if labels is None else footage.class_name(int(labels[number])),
            "values": [each if np.isfinite(each) else None for each in values[number].tolist()],
        }
        for number, row in enumerate(rows)
    ]


def _still(footage: Footage, row: int, caption: str, *, inside: bool) -> dict[str, Any]:
    return {"url": drawing.data_url(footage.frame(row, _STILL_WIDTH)), "caption": caption, "inside": inside}


def _first(numbers: list[Numbers], most: int) -> list[Numbers]:
    return [each._replace(names=each.names[:most]) for each in numbers]


class _ModelView:
    """Looks up a recording's rows among a version's samples, and draws and describes them as the model gets them."""

    def __init__(self, version: Path, settings: Settings) -> None:
        self._manifest = read_manifest(version)
        self._splits: list[tuple[Dataset, Array, Array]] = []
        for name in (name for name, count in self._manifest.samples.items() if count):
            ids = read_table(version, self._manifest.splits[name].labels, [SAMPLE_ID])[SAMPLE_ID]
            order = np.argsort(ids)
            self._splits.append((open_with_recipe(version, name, settings), ids[order], order))

    def steps(self, content: str, rows: range, width: int | None) -> list[dict[str, Any]]:
        """Returns pictures and remarks for some rows of the recording that has this content hash."""
        ids = sample_ids([content], np.zeros(len(rows), int), np.array(rows)).tolist()
        return [self._step(each, width) for each in ids]

    def _step(self, sample_id: int, width: int | None) -> dict[str, Any]:
        for data, ids, order in self._splits:
            at = int(np.searchsorted(ids, sample_id))
            if at < len(ids) and ids[at] == sample_id:
                sample = data[int(order[at])]
                inputs = [_described(each, sample[each.name]) for each in self._manifest.sample_schema.inputs]
                remarks = [f"In {data.split}: {self._targets(sample)}", *inputs]
                return {"pictures": list(self._pictures(sample, width)), "remarks": remarks}
        return {"pictures": [], "remarks": ["The current version has no sample of this row."]}

    def _pictures(self, sample: dict[str, Any], width: int | None) -> Iterator[dict[str, Any]]:
        schema = self._manifest.sample_schema
        for name in (each.name for each in schema.images):
            steps = list(enumerate(sample[name] if schema.stack_axis else [sample[name]]))
            for at, step in steps[-_MOST_STEPS:]:
                yield camera(np.asarray(drawing.of_tensor(step, name)), f"{name}[{at}]", width)

    def _targets(self, sample: dict[str, Any]) -> str:
        schema = self._manifest.sample_schema
        if LABEL in sample:
            named = f" ({schema.class_name(int(sample[LABEL]))})" if schema.class_names else ""
            return f"label {sample[LABEL]}{named}"
        if not schema.controls:
            return "; ".join(_described(each, sample[each.name]) for each in schema.targets)
        pairs = (zip(names, sample[target].ravel(), strict=True) for target, names in schema.controls.items())
        return listed((f"{name}={value:.3g}" for each in pairs for name, value in each), _MOST_NUMBERS)


def _described(stream: Stream, values: Array) -> str:
    tensor = f"{stream.name} {'×'.join(map(str, values.shape))} {values.dtype}"
    if stream.is_image or values.size > _MOST_NUMBERS:
        return f"{tensor}, from {values.min():.3g} to {values.max():.3g}"
    names = cycle([f"{name}=" for name in stream.names] if values.shape[-1:] == (len(stream.names),) else [""])
    return f"{tensor}: {', '.join(f'{next(names)}{each:.3g}' for each in values.flat)}"
