"""Reads the Minecraft play that OpenAI published for VPT: a video, and a line of JSON for each of its frames.

The actions are those of VPT's own loader, `data_loader.py` in openai/Video-Pre-Training, under playmill's names.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from playmill.config.stages import ScanSettings
from playmill.formats.containers import logs
from playmill.formats.containers.video import VideoSpan
from playmill.formats.containers.video_pictures import Pictures
from playmill.formats.folders import Folder
from playmill.formats.layout.steps import Notes
from playmill.formats.pairing import stem_of, video_stems, videos_near
from playmill.formats.reader import Files, Recording, Sink, Source
from playmill.formats.screen import privacy
from playmill.formats.screen.keys import control_name, key_name
from playmill.formats.screen.named import finite, require_video, starts_like
from playmill.formats.screen.reading import VIDEO, read_screen, screen_reader
from playmill.model.clock import Clock
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.messages import Message
from playmill.model.records import content_name
from playmill.normalize.resizing import by_area
from playmill.tables.columns import Array, mask_at, runs_of
from playmill.timed.controls import MOUSE_AMOUNTS, MOUSE_BUTTONS, Amounts, Control, Controls, Spans

_TICKS_A_SECOND = 20
_FIRST_LINE = re.compile(r'\A\s*(?=.*"keyboard"\s*:\s*\{)(?=.*"mouse"\s*:\s*\{).*"(newButtons|isGuiOpen)"')
_SEGMENT = re.compile(r"(?P<session>.+)-\d{8}-\d{6}")
_KEYS = {
    f"key.keyboard.{each}": key_name(each)
    for each in (*"wasdeqf123456789", "space", "escape", "left.shift", "left.control")
}
_ATTACK = 0
_SLOTS = "123456789"
_OPEN_THE_CHAT = ("t", "/")
_USUAL_SPARE_TICKS = 2
_LONGEST_LINE = 1 << 20

_POINTERS_SCREEN_HEIGHT, _USUAL_FRAME_HEIGHT = 720, 360
_ARROW = np.array(
    [
        list(row.ljust(8))
        for row in (
            *("#", "##", "#.#", "#..#", "#...#", "#....#", "#.....#", "#......#"),
            *("#...####", "#.#..#", "## #..#", "   #..#", "    ##"),
        )
    ]
)
"""The pointer, with its tip at the top left. `#` is black, `.` is white, and the rest lets the frame through."""


def _find(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    names = folder.with_suffix([".jsonl"])
    videos = videos_near(folder) if names else {}
    found = [
        name
        for name in names
        if (videos or _SEGMENT.fullmatch(stem_of(name))) and starts_like(folder.files[name], _FIRST_LINE)
    ]
    # Downloads often lack a file, so a log with a segment's name never goes with a video of another name.
    stems = video_stems(folder, found, videos, [name for name in found if _SEGMENT.fullmatch(stem_of(name))])
    for name in found:
        others = tuple(str(folder.location / (stem_of(name) + end)) for end in ("-options.json", ".zip"))
        yield Files(
            folder.location / name, ((VIDEO, videos[stems[name]][0][1]),) if name in stems else (), covers=others
        )


class _Ticks(NamedTuple):
    """A log's lines as columns."""

    held: dict[str, Array]
    """A mask for each key and button that was ever down."""
    amounts: dict[str, Array]
    pointer: Array
    """The pointer's x and y as fractions of the screen's height, or NaN while no GUI is open."""

    @property
    def is_in_gui(self) -> Array:
        return ~np.isnan(self.pointer[:, 0])


def _lines(source: Source, notes: Notes) -> Iterator[tuple[int, Any]]:
    # `keyboard.chars` has typed text in the player's code page, and may have bare control characters.
    with source.path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), 1):
            source.limits.require("rows", number, "its log has {} lines or more")
            try:
                if line.strip(" \t\r\n\0"):
                    yield number, json.loads(line, strict=False)
            except (ValueError, RecursionError):
                if line.endswith("\n") or file.read(1):
                    raise BrokenFileError(f"line {number} of its log is not whole JSON") from None
                notes.damage.append(logs.CUT_LINE)


def _read_ticks(source: Source, notes: Notes) -> _Ticks:
    down, rows, times = defaultdict[str, list[int]](list), list[tuple[float, ...]](), list[float]()
    slot, is_attack_stuck = 0, False
    for tick, (number, line) in enumerate(_lines(source, notes)):
        try:
            mouse, names = line["mouse"], set(map(_name_of, line["keyboard"]["keys"])) - {""}
            # Some segments begin with attack down, though the player is not holding it, until it is next pressed.
            new = mouse.get("newButtons", ())
            is_attack_stuck = new == [_ATTACK] if tick == 0 else is_attack_stuck and _ATTACK not in new
            buttons = set(mouse["buttons"]) - ({_ATTACK} if is_attack_stuck else set())
            names.update(name for button, name in enumerate(MOUSE_BUTTONS) if button in buttons)
            if line.get("hotbar", slot) != slot:  # The wheel changes the slot too, and counts as that slot's key.
                names.add(_SLOTS[slot := range(len(_SLOTS)).index(line["hotbar"])])
            place = (finite(mouse["x"]), finite(mouse["y"])) if line.get("isGuiOpen") else (np.nan, np.nan)
            rows.append((finite(mouse["dx"]), finite(mouse["dy"]), finite(mouse.get("dwheel", 0)), *place))
            times.append(finite(line.get("milli", line.get("tick", 0))))
        except (ValueError, TypeError, LookupError, AttributeError):
            raise BrokenFileError(f"line {number} of its log lacks a value that VPT's lines have") from None
        for name in names:
            down[name].append(tick)
    if not rows:
        raise RecordingError("its log has no whole line. Add it to exclude.", code="no_rows")
    if np.count_nonzero(np.diff(times) < 0) > max(1, len(times) // 100):  # A computer's clock may be set now and then.
        raise RecordingError("its log's lines are out of order. Use it as it was written.", code="bad_times")
    table = np.array(rows, np.float64)
    held = {name: mask_at(len(rows), np.array(ticks)) for name, ticks in down.items()}
    return _Ticks(held, dict(zip(MOUSE_AMOUNTS, table.T, strict=False)), table[:, -2:] / _POINTERS_SCREEN_HEIGHT)


def _name_of(key: str) -> str:
    """Names a key, or returns "" for the right Shift and Ctrl, which do nothing in Minecraft and are not the left."""
    return _KEYS.get(key) or ("" if (name := key_name(key)) in _KEYS.values() else name)


def _spans(mask: Array) -> Spans:
    firsts, stops = runs_of(mask)
    return Spans(firsts / _TICKS_A_SECOND, stops / _TICKS_A_SECOND)


def _controls(ticks: _Ticks, keys: Sequence[str] | None) -> Controls:
    count = len(ticks.pointer)
    times, never = np.arange(count) / _TICKS_A_SECOND, np.zeros(count, bool)
    chosen = _KEYS.values() if keys is None else list(map(control_name, keys))
    streams: dict[str, Control] = {name: _spans(ticks.held.get(name, never)) for name in (*chosen, *MOUSE_BUTTONS)}
    streams |= {name: Amounts(partial(list, [(times, column)])) for name, column in ticks.amounts.items()}
    return Controls(streams, 0, count / _TICKS_A_SECOND, {"text was typed": _spans(_typing(ticks, list(streams)))})


def _typing(ticks: _Ticks, stored: list[str]) -> Array:
    """Returns a mask of the ticks in the chat, and of those in another GUI whose keys would give typed text away."""
    is_in_gui = ticks.is_in_gui
    presses = {name: _spans(mask & is_in_gui) for name, mask in ticks.held.items()}
    is_typing = privacy.typing(presses, stored).in_steps(np.arange(len(is_in_gui) + 1) / _TICKS_A_SECOND) & is_in_gui
    for first, stop in zip(*runs_of(is_in_gui), strict=True):
        opening = slice(max(0, first - 1), first + 1)
        is_typing[first:stop] |= any(ticks.held[name][opening].any() for name in _OPEN_THE_CHAT if name in ticks.held)
    return is_typing


class _Segment(VideoSpan):
    """A segment's video, with a frame for each tick, and with the pointer that the recorder did not capture."""

    def __init__(self, path: Path, source: Source, pointer: Array) -> None:
        salvage, threads = source.settings.salvage, source.settings.threads
        super().__init__(path, source.limits, salvage=salvage, hashes_frames=True, threads=threads)
        frames, ticks = len(self.times), len(pointer)
        # The count decides, and not the header's rate, unless the video was clearly converted to another rate.
        if abs(frames - ticks) <= abs(self.duration * _TICKS_A_SECOND - ticks) + _USUAL_SPARE_TICKS:
            self.times, self.duration = np.arange(frames) / _TICKS_A_SECOND, frames / _TICKS_A_SECOND
        shown = np.floor((self.times - self.times[0]) * _TICKS_A_SECOND + 0.02).astype(int)
        self._pointer = np.vstack([pointer, [np.nan, np.nan]])[np.minimum(shown, ticks)]
        self._at_full_size = self.pictures()

    def as_seen(self, number: int, frame: Any, pictures: Pictures) -> Array:
        if np.isnan((place := self._pointer[number])[0]):
            return pictures.of(frame)
        whole = np.array(self._at_full_size.of(frame))  # The decoder's own may be read-only.
        _draw_pointer(whole, *(place * len(whole) + 1e-6).astype(int).tolist())
        return whole if whole.shape == pictures.shape else by_area(whole[None], pictures.shape[:2])[0]


def _draw_pointer(frame: Array, x: int, y: int) -> None:
    size = max(1, round(len(frame) / _USUAL_FRAME_HEIGHT))
    arrow = _ARROW.repeat(size, 0).repeat(size, 1)
    for mark, shade in (("#", 0), (".", 255)):
        places = np.argwhere(arrow == mark) + np.clip([y, x], -len(arrow), frame.shape[:2])
        rows, columns = places[((places >= 0) & (places < frame.shape[:2])).all(axis=1)].T
        frame[rows, columns] = shade


def _read(source: Source, sink: Sink) -> Recording:
    require_video(source, f"{source.path.stem}.mp4")
    notes = Notes()
    ticks = _read_ticks(source, notes)
    video = _Segment(source.named[VIDEO], source, ticks.pointer)
    if abs((steps := round(video.duration * _TICKS_A_SECOND)) - len(ticks.pointer)) > _USUAL_SPARE_TICKS:
        text = (
            f"its log has {len(ticks.pointer):,} lines and its video {steps:,} steps. They are paired from the start."
        )
        notes.doubts.append(Message("counts_differ", text))
    segment, ours, videos = _SEGMENT.fullmatch(source.path.stem), source.path.parent, source.named[VIDEO].parent
    return read_screen(
        source,
        sink,
        video,
        _controls(ticks, source.settings.events.keys),
        notes,
        stated=Clock(video_start=0),
        group=content_name("vpt", segment["session"]) if segment else "",
        own_folders=int(ours != videos and ours.parent == videos.parent),
    )


VPT = screen_reader("vpt", accepts="VPT's videos with their JSON Lines", read=_read, find=_find)
