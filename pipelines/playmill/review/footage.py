"""Reads one session for display: its pictures, and its controls, rewards and variables as series to plot.

A long range of rows is divided into bins, each with the least, mean and greatest value of its rows.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from playmill.config.settings import Settings
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.tedd_classes import CLASS_KEYS, CLASS_NAMES, KEYS
from playmill.model.errors import listed
from playmill.model.names import ACTION, EPISODE, LABEL, MISSING, NO_CLASS, REWARD, TIME
from playmill.model.schema import Stream
from playmill.normalize.picks import FrameStore, read_frames
from playmill.review import drawing
from playmill.review.drawing import Picture
from playmill.review.overlay import Overlay, lay_out
from playmill.scores.names import SCORE
from playmill.sessions.frame_files import frame_files
from playmill.sessions.inputs import open_input
from playmill.sessions.session import Session, pair, read_rows
from playmill.sessions.view import view_of
from playmill.storage.forms import EXACT, forms_for
from playmill.storage.frames import Form
from playmill.tables.columns import Array, runs_of

NO_ACTION = -2
"""The label shown for a row that has no action, such as an episode's last observation."""
MOST_VARIABLES = 256

_BLOCK_BYTES = 16 << 20
_LONGEST_STEP = 2.5  # In usual steps. A longer one is a pause.


class Numbers(NamedTuple):
    """A group of a recording's numeric columns to plot, such as its controls, with a function that reads them."""

    group: str
    names: list[str]
    read: Callable[[slice], Array]
    """Returns a slice of the rows as an array, with a column for each name and NaN where a row has no value."""
    row_bytes: int = 0
    """The memory that reading one row takes, if that is more than the result."""


class Footage:
    """Reads the frames, actions and other numbers of one session, for the review page and the previews.

    Each row shows the action that was taken on seeing it, even if the recording stores that in the next row.
    A missing row shows neither its picture nor its motion, since in a screen recording that may be a desktop or a chat.
    """

    def __init__(self, session: Session, folder: Path, settings: Settings, scores: Array | None = None) -> None:
        """Opens the session in `folder`. `scores` has a score for each row, if those are to be plotted too."""
        self.schema, self.rows = session.sample_schema, session.rows
        self._session, self._folder, self._scores = session, folder, scores
        self.has_lost_pictures = bool(session.damage and session.damage.code == "lost_pictures")
        self._index = read_rows([session], [folder])
        encoding = ReadSettings.of(settings)
        self._stores = {each.name: _open_best_form(session, folder, each, encoding) for each in self.schema.inputs}
        self._decoding = threading.Lock()
        self._upside_down = settings.flip_vertical
        pairs = pair(self._index, self._index[EPISODE], session.timing(settings.action_timing) == "previous")
        self._acted = np.full(self.rows, -1)
        self._acted[pairs.observed] = pairs.acted
        self.missing = self._index.get(MISSING, np.zeros(self.rows, bool))

    def observations(self, stream: Stream, rows: slice) -> Array:
        """Returns the newest observation of each row, as it is stored."""
        return read_frames(self._stores[stream.name], self._index[stream.name][rows, -1])

    def image(self, stream: Stream, row: int) -> Picture:
        return drawing.of_pixels(next(self.pixels(stream, range(row, row + 1))))

    def pixels(self, stream: Stream, rows: range) -> Iterator[Array]:
        """Yields each row's newest frame as upright uint8 RGB, at its stored size. Do not write to the arrays."""
        count = max(1, _BLOCK_BYTES // stream.bytes)
        for block in (rows[first : first + count] for first in range(0, len(rows), count)):
            with self._decoding:  # The page's requests overlap, and would each decode the same clip of video.
                frames, places = self._stores[stream.name].locate(self._index[stream.name][block, -1])
            for row, place in zip(block, places.tolist(), strict=True):
                upright = frames[place, :: -1 if self._upside_down else 1]
                shown = np.zeros_like(upright) if self.missing[row] else upright
                if self.schema.channel_order == "bgr":  # This is five times as quick as copying `shown[..., ::-1]`.
                    shown = np.stack([shown[..., channel] for channel in reversed(range(shown.shape[2]))], axis=2)
                yield drawing.as_rgb(shown, stretch=stream.kind == "depth")

    def spread(self, count: int) -> list[int]:
        """Returns up to `count` evenly spaced rows, from the first to the last of those that have a picture."""
        rows = np.flatnonzero(~self.missing)
        return list(np.unique(rows[np.linspace(0, len(rows) - 1, count).astype(int)]).tolist()) if len(rows) else [0]

    def frame(self, row: int, width: int) -> Picture:
        """Draws every image of the row, one below the other."""
        return drawing.grid([[drawing.fitted(self.image(stream, row), width)] for stream in self.schema.images])

    def name_of(self, stream: Stream) -> str:
        """Returns the recorder's own name for an input, or else playmill's."""
        members = {sensor: member for member, sensor in self._session.members.items()}
        parts = [each.name for each in self.schema.sensors if each.input == stream.name] or [stream.name]
        return members.get(parts[0], parts[0]) if len(parts) == 1 else stream.name

    def labels(self, rows: slice) -> Array | None:
        if LABEL not in self._index:
            return None
        return np.where(self._acted[rows] >= 0, self._index[LABEL][self._acted[rows]], NO_ACTION)

    def class_name(self, label: int) -> str:
        return {NO_ACTION: "no action", NO_CLASS: "no class"}.get(label) or self.schema.class_name(label)

    @cached_property
    def controls(self) -> list[Numbers]:
        if self.schema.class_names == CLASS_NAMES:
            return [Numbers("controls", list(KEYS), self._keys)]
        return [
            Numbers("controls", self.schema.controls.get(name) or _numbered(name, shape), self._of_action(name))
            for name, shape in ((each.name, each.shape) for each in self.schema.targets if each.name != LABEL)
        ]

    @cached_property
    def overlay(self) -> Overlay | None:
        """Where to draw each of `controls` over the picture, or None if this is no screen recording."""
        is_screen = self._session.conventions.is_from_events
        return lay_out(self.schema.controls[ACTION], self._index[ACTION]) if is_screen else None

    @cached_property
    def motion(self) -> Numbers:
        change = view_of(self._index, self._session, self._folder).change_and_contrast()[0]
        is_hidden = self.missing | np.append(False, self.missing[:-1])
        return Numbers("measured", ["motion"], self._between_steps(np.where(is_hidden, np.nan, change)))

    @cached_property
    def variables(self) -> list[Numbers]:
        return [self._entries(stream) for stream in self.schema.inputs if not stream.is_image]

    @property
    def undrawn_variables(self) -> int:
        sizes = (math.prod(each.shape) for each in self.schema.inputs if not each.is_image)
        return sum(max(size - MOST_VARIABLES, 0) for size in sizes)

    def numbers(self, delay: int = 0) -> Iterator[Numbers]:
        """Yields all that can be plotted. The controls come `delay` rows later, as under a clock that was nudged."""
        yield from (self._delayed(each, delay) if delay else each for each in self.controls)
        if REWARD in self._index:
            yield Numbers("reward", [REWARD], self._of_action(REWARD))
        if (scores := self._scores) is not None:
            yield Numbers("score", [SCORE], lambda rows: scores[rows, None].astype(np.float64).round(4))
        yield self.motion
        if TIME in self._index and not self.overlay:  # A screen recording's steps are all equally long.
            yield Numbers(
                "measured", ["ms since last step"], self._between_steps((1000 * self._seconds_since).round(3))
            )
        yield from self.variables

    def steps_a_second(self) -> float | None:
        """Returns the rate by the rows' times, or else the frame rate of the video, or None if neither is known."""
        steps = self._seconds_since[self._seconds_since > 0] if TIME in self._index else np.zeros(0)
        if not len(steps):
            return self._session.conventions.frame_rate
        # Pauses are left out. The median alone would make 58.8 of 60, where times are in whole milliseconds.
        return 1 / float(steps[steps <= _LONGEST_STEP * np.median(steps)].mean())

    def action(self, row: int) -> str:
        """Describes a row's action in words. Controls at 0 are left out, so that the few in use stand out."""
        rows = slice(row, row + 1)
        if self.missing[row]:
            return "left out"
        if (labels := self.labels(rows)) is not None or self._acted[row] < 0:
            return self.class_name(NO_ACTION if labels is None else int(labels[0]))
        values = {
            name: value for each in self.controls for name, value in zip(each.names, each.read(rows)[0], strict=True)
        }
        return listed(f"{name}={value:.3g}" for name, value in values.items() if value) or "every control at 0"

    def _of_action(self, column: str) -> Callable[[slice], Array]:
        def read(rows: slice) -> Array:
            acted = self._acted[rows]
            return np.where(acted[:, None] >= 0, self._index[column][acted].reshape(len(acted), -1), np.nan)

        return read

    def _delayed(self, numbers: Numbers, delay: int) -> Numbers:
        def read(rows: slice) -> Array:
            sources = np.arange(*rows.indices(self.rows)) - delay
            inside = (sources >= 0) & (sources < self.rows)
            values = np.full((len(sources), len(numbers.names)), np.nan)
            if inside.any():
                values[inside] = numbers.read(slice(sources[inside][0], sources[inside][-1] + 1, rows.step))
            return values

        return numbers._replace(read=read)

    def _keys(self, rows: slice) -> Array:
        labels = np.asarray(self.labels(rows))
        return np.where(labels[:, None] >= 0, CLASS_KEYS[labels], np.nan)

    @cached_property
    def _seconds_since(self) -> Array:
        return np.diff(self._index[TIME], prepend=np.nan)

    def _between_steps(self, values: Array) -> Callable[[slice], Array]:
        """Returns a `Numbers.read` function for `values`, which each compare a row with the one before.

        It gives NaN for an episode's first row, which has no row before it.
        """
        within = np.where(np.diff(self._index[EPISODE], prepend=-1) == 0, values, np.nan)
        return lambda rows: within[rows, None]

    def _entries(self, stream: Stream) -> Numbers:
        parts = [(each.name, each.shape) for each in self.schema.sensors if each.input == stream.name]
        if len(stream.shape) > 1 or len(parts) < 2:
            parts = [(self.name_of(stream), stream.shape)]
        names = list(stream.names) or [name for part in parts for name in _numbered(*part)]
        controls = {name for each in self.controls for name in each.names}  # A robot's joints are both.
        names = [f"{name} (state)" if name in controls else name for name in names]

        def read(rows: slice) -> Array:
            seen = self.observations(stream, rows)
            return np.where(self.missing[rows, None], np.nan, seen.reshape(len(seen), -1)[:, :MOST_VARIABLES])

        return Numbers("variables", names[:MOST_VARIABLES], read, stream.bytes)


def _numbered(name: str, shape: tuple[int, ...]) -> list[str]:
    size = math.prod(shape)
    return [name] if size == 1 else [f"{name}[{number}]" for number in range(size)]


def _open_best_form(session: Session, folder: Path, stream: Stream, encoding: Encoding) -> FrameStore:
    """Opens the session's file of a stream's observations.

    Where there are several forms, it prefers the one that a build with `encoding` would use, and then a lossless one.
    """

    def forms_of(recorded: Stream) -> tuple[Form, ...]:
        wanted = forms_for(recorded, encoding) if recorded.is_image else ()
        return *wanted, *EXACT, *frame_files(folder, recorded, session.checksums)

    return open_input(session, folder, stream, forms_of)


class Curve(NamedTuple):
    """One series to plot over time: the least, mean and greatest value in each bin of rows, or NaN if there is none."""

    group: str
    name: str
    low: Array
    mean: Array
    high: Array
    is_button: bool

    @property
    def span(self) -> tuple[float, float]:
        if self.is_button or np.isnan(self.low).all():
            return 0, 1
        return 0 if self.group == "measured" else float(np.nanmin(self.low)), float(np.nanmax(self.high))


def bin_edges(rows: range, bins: int) -> Array:
    bins = min(bins, len(rows))
    return rows.start + np.arange(bins + 1) * len(rows) // bins


def lines_of(numbers: Iterable[Numbers], edges: Array) -> Iterator[Curve]:
    for each in numbers:
        size = int(edges[-1] - edges[0]) * max(each.row_bytes, 8 * len(each.names))
        step = max(1, (len(edges) - 1) * _BLOCK_BYTES // size)
        blocks = [_summed_up(each, edges[first : first + step + 1]) for first in range(0, len(edges) - 1, step)]
        low, mean, high, is_binary = map(np.concatenate, zip(*blocks, strict=True))
        for n, name in enumerate(each.names):
            is_button = each.group == "controls" and bool(is_binary[:, n].all())
            yield Curve(each.group, name, low[:, n], mean[:, n], high[:, n], is_button)


def _summed_up(numbers: Numbers, edges: Array) -> tuple[Array, Array, Array, Array]:
    values, starts = numbers.read(slice(edges[0], edges[-1])).astype(np.float64), edges[:-1] - edges[0]
    known = np.isfinite(values)
    values[~known] = np.nan
    with np.errstate(all="ignore"):
        mean = np.add.reduceat(np.where(known, values, 0), starts) / np.add.reduceat(known, starts, dtype=np.int64)
    is_binary = np.logical_and.reduceat((values == 0) | (values == 1) | ~known, starts)
    return np.fmin.reduceat(values, starts), mean, np.fmax.reduceat(values, starts), is_binary


def timeline(footage: Footage, rows: range, bins: int, numbers: Iterable[Numbers], delay: int = 0) -> dict[str, Any]:
    """Returns the JSON from which the review page plots the classes and `numbers` of `rows`, in up to `bins` bins.

    Its `missing` has the longest runs of missing rows. Those come from the log, so they move by the controls' `delay`.
    """
    edges = bin_edges(rows, bins)
    tracks = [
        {"group": track.group, "name": track.name, "button": track.is_button, "span": track.span}
        | {"mean": _as_json(track.mean)}
        | ({} if len(rows) <= bins or track.is_button else {"low": _as_json(track.low), "high": _as_json(track.high)})
        for track in lines_of(numbers, edges)
    ]
    runs = (np.column_stack(runs_of(footage.missing)) + delay).clip(rows.start, rows.stop).tolist()
    missing = sorted((each for each in runs if each[0] < each[1]), key=lambda each: each[0] - each[1])[:bins]
    classes = _classes(footage, edges)
    return {"start": rows.start, "stop": rows.stop, "classes": classes, "tracks": tracks, "missing": missing}


def _classes(footage: Footage, edges: Array) -> dict[str, Any] | None:
    """Returns the JSON of a timeline's classes: their names, and each label's share of the rows in each bin.

    `edges` are the rows at which the bins meet. Returns None if the recording has no labels.
    """
    if (labels := footage.labels(slice(edges[0], edges[-1]))) is None:
        return None
    bins = []
    for start, stop in pairwise((edges - edges[0]).tolist()):
        found, counts = np.unique(labels[start:stop], return_counts=True)
        shares = zip(found.tolist(), (counts / (stop - start)).round(3).tolist(), strict=True)
        bins.append([each for each in shares if each[0] != NO_ACTION])
    present = [label for label in np.unique(labels).tolist() if label != NO_ACTION]
    return {"names": [(label, footage.class_name(label)) for label in present], "bins": bins}


def _as_json(values: Array) -> list[float | None]:
    """Rounds values to a thousandth of their spread, which keeps the JSON small and is finer than a screen shows."""
    known = values[np.isfinite(values)]
    digits = 3 - int(np.floor(np.log10(np.ptp(known)))) if len(known) and 0 < np.ptp(known) < np.inf else 12
    return [round(each, digits) if np.isfinite(each) else None for each in values.tolist()]
