"""Defines `EventLog`, which takes a log's events in any order, and makes `Controls` of those that may be stored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from enum import IntEnum, auto
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from playmill.config.settings import EventSettings
from playmill.formats.screen import focus, pointer, privacy
from playmill.formats.screen.keys import control_name
from playmill.formats.screen.spill import Spill
from playmill.model.errors import RecordingError
from playmill.tables.columns import Array
from playmill.timed.controls import MOUSE, MOUSE_AMOUNTS, MOUSE_BUTTONS, PAD, Amounts, Axis, Control, Controls, Spans

WHEEL_NOTCH = 120
"""What Windows reports for one notch of the wheel."""
_EVENT = np.dtype([("time", "f8"), ("kind", "i1"), ("name", "i4"), ("x", "f4"), ("y", "f4")])
_AMOUNT = np.dtype([("time", "f8"), *((name, "f4") for name in MOUSE_AMOUNTS)])
_LONGEST_SILENCE_SECONDS = 120
"""A log that has no event for longer is taken to have been stopped for that time."""
_LONGEST_EARLY_HOLD_SECONDS = 30
"""A key that comes up before it has gone down was held since the log began, unless that is longer ago than this."""
_QUIET_END_SECONDS = (0.25, 2)
_MOST_PRESSES_WITHOUT_A_RELEASE = 2
_REPEATS_KEPT_A_SECOND = 4
_NOTHING = Spans(np.empty(0), np.empty(0))


class Kind(IntEnum):
    """What an event is, and so what its name and its numbers `x` and `y` mean."""

    OTHER = 0
    """It only shows that the logger was running."""
    END = auto()
    """The logger stopped."""
    BUTTON = auto()
    """The named key or button is down if x is 1, and up if x is 0."""
    MOVE = auto()
    """The mouse moved by x and y."""
    POSITION = auto()
    """The pointer is at x and y. Positions count only in a log that has no `MOVE`."""
    WHEEL = auto()
    """The wheel turned by x notches, away from the player."""
    AXIS = auto()
    """The named axis of a gamepad is at x."""
    FOCUS = auto()
    """The game has the focus if x is 1, and lacks it if x is 0."""
    WINDOW = auto()
    """The named window has the focus."""


class EventLog(ExitStack):
    """Collects one recording's events in temporary files, which last until the `with` block ends."""

    def __init__(self, scratch: Path | None) -> None:
        super().__init__()
        self._events = self.enter_context(closing(Spill(_EVENT, scratch)))
        self._amounts = self.enter_context(closing(Spill(_AMOUNT, scratch)))
        self._numbers: dict[str, int] = {}
        self._titles: dict[str, int] = {}
        self._latest: dict[int, float] = {}
        self._shuffled: set[int] = set()
        """The kinds whose times went back, so that the order of the log's lines says nothing about equal times."""

    def add(self, kind: Kind, times: ArrayLike, names: Sequence[str] = (), x: ArrayLike = 0, y: ArrayLike = 0) -> None:
        """Adds a block of events of one kind, with their times in seconds. Names are those that `keys.py` gives."""
        events = np.zeros(np.size(times), _EVENT)
        if not len(events):
            return
        events["time"], events["kind"], events["x"], events["y"] = times, kind, x, y
        if len(names):
            known = self._titles if kind == Kind.WINDOW else self._numbers
            numbers = {name: known.setdefault(name, len(known)) for name in dict.fromkeys(names)}
            events["name"] = list(map(numbers.__getitem__, names))
        if (np.diff(events["time"], prepend=self._latest.get(kind, -np.inf)) < 0).any():
            self._shuffled.add(kind)
        self._latest[kind] = events["time"][-1]
        self._events.add(events)

    def controls(self, settings: EventSettings, video_seconds: float) -> Controls:
        """Returns the mouse, the gamepad and the chosen keys, or by default the keys that play uses. Call it once."""
        if not self._latest:
            raise RecordingError("its log has no events. Check that the logger runs.", code="no_rows")
        survey = _Survey(self._events.in_order(), list(self._numbers), self._shuffled)
        _require_releases(survey.presses(_NOTHING))
        unfocused = survey.unfocused(list(self._titles), settings.game_window, video_seconds)
        presses = survey.presses(unfocused)
        in_play = {name: _outside(spans, unfocused, survey.start) for name, spans in presses.items()}
        chosen = privacy.keys_of_play(in_play) if settings.keys is None else list(map(control_name, settings.keys))
        typing = privacy.typing(in_play, chosen)
        if settings.keys is None:  # Enter, Shift and Space are no controls if they were only pressed to chat.
            chosen = [name for name in chosen if len(_outside(in_play[name], typing, survey.start).starts)]
        chosen += [name for name in presses if name.startswith(PAD)]
        streams: dict[str, Control] = {name: presses.get(name, _NOTHING) for name in chosen}
        streams |= survey.axes()
        if self._latest.keys() & {Kind.MOVE, Kind.POSITION, Kind.WHEEL} or presses.keys() & set(MOUSE_BUTTONS):
            streams |= {name: presses.get(name, _NOTHING) for name in MOUSE_BUTTONS} | self._mouse_amounts()
        left_out = {
            "the game lacked the focus": unfocused,
            "text was typed": typing,
            "the log is silent for minutes": survey.silences(),
        }
        if self._goes_by_positions and settings.mouse is not False:
            cause = "the pointer was held, or stuck at an edge (log the mouse's raw movement, as docs/screen.md shows)"
            left_out[cause] = self._pointer.blind_stretches()
        others = sum(len(spans.starts) for name, spans in in_play.items() if name not in streams)
        quiet = 0 if Kind.END in self._latest else np.clip(2 * survey.longest_silence, *_QUIET_END_SECONDS)
        return Controls(streams, survey.start, survey.stop, left_out, float(quiet), others)

    @property
    def _goes_by_positions(self) -> bool:
        return Kind.POSITION in self._latest and Kind.MOVE not in self._latest

    @cached_property
    def _pointer(self) -> pointer.Pointer:
        is_order_known = Kind.POSITION not in self._shuffled
        return pointer.Pointer(partial(self._moves, Kind.POSITION), is_order_known=is_order_known)

    def _moves(self, kind: Kind) -> Iterator[pointer.Moves]:
        blocks = self._events.in_order() if kind == Kind.POSITION else self._events.as_added()
        for events in (block[block["kind"] == kind] for block in (blocks if kind in self._latest else ())):
            yield pointer.Moves(events["time"], events["x"] + 1j * events["y"].astype(np.float64))

    def _mouse_amounts(self) -> dict[str, Amounts]:
        def keep(times: Array, **amounts: Array) -> None:
            records = np.zeros(len(times), _AMOUNT)
            for name, values in {"time": times, **amounts}.items():
                records[name] = values
            self._amounts.add(records)

        def blocks(name: str) -> Iterator[tuple[Array, Array]]:
            for records in self._amounts.as_added():
                moved = np.flatnonzero(records[name])
                yield records["time"][moved], records[name][moved]

        for times, steps in self._pointer.movement() if self._goes_by_positions else self._moves(Kind.MOVE):
            keep(times, mouse_dx=steps.real, mouse_dy=steps.imag)
        for times, turns in self._moves(Kind.WHEEL):
            keep(times, wheel=turns.real)
        return {name: Amounts(partial(blocks, name)) for name in MOUSE_AMOUNTS}


class _Survey:
    """Goes through a log's events in order of time, and keeps only those that change something, which are few."""

    def __init__(self, blocks: Iterator[Array], names: list[str], shuffled: set[int]) -> None:
        self._names = names
        self._changes: defaultdict[tuple[int, int], list[tuple[Array, Array]]] = defaultdict(list)
        """The times and the new values, by the kind of event and the number of its name."""
        self._gaps: list[Array] = []
        self._seconds_with_input: list[Array] = []
        self.start = self.stop = np.nan
        self.longest_silence = 0.0
        for events in blocks:
            self._note_times(events)
            for kind in (Kind.BUTTON, Kind.AXIS, Kind.FOCUS):
                own = events[events["kind"] == kind]
                if kind in shuffled:  # Of a press and a release at one time, the press is taken to come first.
                    own = own[np.lexsort((-own["x"], own["time"]))]
                for name in np.unique(own["name"]).tolist():
                    named = own[own["name"] == name]
                    self._note_changes((kind, name), named["time"], named["x"])
            windows = events[events["kind"] == Kind.WINDOW]
            self._note_changes((Kind.WINDOW, 0), windows["time"], windows["name"])

    def presses(self, unfocused: Spans) -> dict[str, Spans]:
        """Returns when each key and button was down. Losing the focus lets go of them, as it does in a game."""
        found = {}
        for name, (times, is_down) in self._of_kind(Kind.BUTTON):
            was_held = not is_down[0] and times[0] - self.start <= _LONGEST_EARLY_HOLD_SECONDS
            losses = unfocused.starts[unfocused.starts > times[0]]
            places = np.searchsorted(times, losses)
            times, is_down = np.insert(times, places, losses), np.insert(is_down, places, 0)
            found[self._names[name]] = _while(times, is_down > 0, from_the_start=was_held)
        return found

    def axes(self) -> dict[str, Axis]:
        return {self._names[name]: Axis(*changes) for name, changes in self._of_kind(Kind.AXIS)}

    def unfocused(self, titles: Sequence[str], wanted: str | None, video_seconds: float) -> Spans:
        """Returns when the game lacked the focus: as the log says, or else when another window had it."""
        for _, (times, has_focus) in self._of_kind(Kind.FOCUS):
            return _while(times, has_focus == 0, from_the_start=has_focus[0] > 0 and times[0] > self.start)
        for _, (times, windows) in self._of_kind(Kind.WINDOW):
            seconds = np.concatenate(self._seconds_with_input)
            busy = windows[np.maximum(np.searchsorted(times, seconds, side="right") - 1, 0)]
            is_games = focus.games_windows(titles, busy, wanted, video_seconds)
            return _while(times, ~is_games[windows], from_the_start=False)
        return _NOTHING

    def silences(self) -> Spans:
        return Spans(*np.concatenate(self._gaps).T)

    def _note_times(self, events: Array) -> None:
        times = events["time"]
        if np.isnan(self.start):
            self.start = self.stop = float(times[0])
        gaps, self.stop = np.diff(times, prepend=self.stop), float(times[-1])
        self.longest_silence = max(self.longest_silence, float(gaps.max()))
        self._gaps.append(np.column_stack([times - gaps, times])[gaps > _LONGEST_SILENCE_SECONDS])
        inputs = times[(events["kind"] >= Kind.BUTTON) & (events["kind"] <= Kind.AXIS)]
        self._seconds_with_input.append(inputs[np.diff(np.floor(inputs), prepend=np.nan) != 0])

    def _note_changes(self, key: tuple[int, int], times: Array, values: Array) -> None:
        earlier = self._changes[key]
        changed = np.diff(values, prepend=earlier[-1][1][-1] if earlier else np.nan) != 0
        if key[0] == Kind.BUTTON:  # A repeat says that the key is still down, which is news after a loss of focus.
            changed |= (values > 0) & (np.diff(np.floor(times * _REPEATS_KEPT_A_SECOND), prepend=np.nan) != 0)
        if changed.any():
            earlier.append((times[changed], values[changed]))

    def _of_kind(self, kind: Kind) -> Iterator[tuple[int, tuple[Array, Array]]]:
        for (its_kind, name), parts in self._changes.items():
            if its_kind == kind and parts:
                yield name, (np.concatenate([each[0] for each in parts]), np.concatenate([each[1] for each in parts]))


def _while(times: Array, is_on: Array, *, from_the_start: bool) -> Spans:
    """Returns the stretches in which something was on, given some times and whether it was on from each."""
    changes = np.flatnonzero(np.diff(is_on, prepend=~is_on[0]))
    times, is_on = times[changes], is_on[changes]
    starts, stops = times[is_on], times[~is_on]
    if not is_on[0]:
        starts, stops = (np.append(-np.inf, starts), stops) if from_the_start else (starts, stops[1:])
    return Spans(starts, np.append(stops, np.inf) if is_on[-1] else stops)


def _outside(presses: Spans, others: Spans, start: float) -> Spans:
    """Returns the presses that began after `start`, and not within any of the stretches `others`."""
    inside = np.searchsorted(others.starts, presses.starts, "right") > np.searchsorted(
        others.stops, presses.starts, "right"
    )
    kept = ~inside & ((presses.starts >= start) | (presses.stops > start + 1))
    return Spans(np.maximum(presses.starts[kept], start), presses.stops[kept])


def _require_releases(presses: Mapping[str, Spans]) -> None:
    """Raises if keys go down and none ever comes up, since every key would then seem to be held for good."""
    keys = [spans for name, spans in presses.items() if name not in MOUSE and len(spans.stops)]
    if len(keys) > _MOST_PRESSES_WITHOUT_A_RELEASE and all(np.isinf(spans.stops).all() for spans in keys):
        raise RecordingError(
            "its log has presses of keys but no releases, so it does not say how long each was held. Log both.",
            code="no_releases",
        )
