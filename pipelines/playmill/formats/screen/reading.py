"""Turns a video and the controls from its log into a `Recording`, with a row for every step of the video."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from playmill.formats.containers.video import VideoSpan
from playmill.formats.layout.steps import Notes
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.screen.clock import UNTRUSTED_END, frame_times, settle
from playmill.formats.screen.frames import motion_of, store_frames
from playmill.formats.screen.keys import is_known
from playmill.formats.values import GAP_SECONDS, streams_of
from playmill.model.clock import Clock
from playmill.model.errors import RecordingError, SyncError, listed
from playmill.model.messages import Message
from playmill.model.names import ACTION, EPISODE, FRAMES, HAS_TARGET, MISSING, TERMINATED, TIME
from playmill.model.schema import Schema, Stream
from playmill.tables.columns import Array
from playmill.timed import sync
from playmill.timed.controls import MOUSE, Controls, Spans
from playmill.timed.resampling import TIE, last_at_start, step_edges

REVISION = 3
"""The revision of all that screen recordings share. Raise it to have every one read again."""
USUAL_RATE = 20
VIDEO = "video"
"""The name that a screen recording's video has among its side files."""
screen_reader = partial(
    Reader, revision=REVISION, settings_used=("events", "rate"), known_by=VIDEO, default_rate=USUAL_RATE
)
"""Makes the `Reader` of a format that calls `read_screen`."""


def open_video(source: Source) -> VideoSpan:
    salvage, threads = source.settings.salvage, source.settings.threads
    return VideoSpan(source.named[VIDEO], source.limits, salvage=salvage, hashes_frames=True, threads=threads)


def read_screen(
    source: Source,
    sink: Sink,
    video: VideoSpan,
    controls: Controls,
    notes: Notes,
    *,
    stated: Clock | None = None,
    hints: tuple[float, ...] = (),
    doubts: Callable[[Clock, sync.Motion], Iterable[Message]] = lambda *_: (),
    group: str = "",
    own_folders: int = 0,
    skips_still_frames: bool = False,
) -> Recording:
    """Sends each step's frame to the sink, settles the clock, and gives each step its controls.

    `stated` is the clock that the files give, if any, and `hints` are log times near which the video may have begun.
    `doubts` checks the settled clock in the format's own way, and yields warnings.
    Steps that are not play keep their rows, marked as missing, so another clock changes no row's number or hash.
    `skips_still_frames` says that the recorder writes no frame while nothing changes, so a long gap is no loss.
    """
    unwanted = MOUSE if source.settings.events.mouse is False else ()  # The mouse still helps to find the clock.
    kept = replace(controls, streams={name: each for name, each in controls.streams.items() if name not in unwanted})
    if not kept.streams:
        raise RecordingError(
            "its log has no key that play uses, and no gamepad, and events.mouse is false. List the keys in "
            "events.keys, or remove events.mouse."
            if controls.streams
            else "its log has no key that play uses, and no mouse or gamepad. List the keys in events.keys.",
            code="no_controls",
        )
    sink.expect_screen(kept, video.shape)
    times, seconds = frame_times(video, source.files.clock)
    rate = source.settings.rate or USUAL_RATE
    source.limits.require("rows", seconds * max(rate, sync.RATE), "it has {} steps")
    edges = step_edges(seconds, rate)
    shown = last_at_start(times, edges)
    stored, slots = np.unique(shown, return_inverse=True)
    motion, video_frames = store_frames(video, stored, times, seconds, sink)

    settled = settle(video, controls, sync.find_clock(motion, controls, hints), source.files.clock, stated)
    on_log = settled.clock.on_log(edges)
    longest_gap = np.inf if skips_still_frames else max(GAP_SECONDS, 2 * seconds / len(times))
    causes = {
        "the log does not cover them": ~_covered(controls, on_log, settled.clock.on_log(seconds)),
        "the video has no frame": edges[:-1] - times[shown] > longest_gap,
        UNTRUSTED_END: ~settled.covers(edges),
        **{cause: spans.in_steps(on_log) for cause, spans in controls.left_out.items()},
    }
    missing = np.logical_or.reduce(list(causes.values()))
    if causes["the log does not cover them"].all():
        raise SyncError(
            f"by its clock the video runs from {on_log[0]:.3f} to {on_log[-1]:.3f} s, but its log from "
            f"{controls.start:.3f} to {controls.stop:.3f} s. Give `video_start` in seconds, on the log's clock.",
            Clock(video_start=controls.start),
            code="unknown_clock",
        )
    notes.doubts += doubts(settled.clock, motion)
    actions = kept.in_steps(on_log)
    actions[missing] = 0
    rows = {
        FRAMES: slots.astype(np.int32)[:, None],
        EPISODE: np.zeros(len(shown), np.int32),
        HAS_TARGET: ~missing,
        TERMINATED: np.zeros(len(shown), bool),
        TIME: edges[:-1],
        ACTION: actions,
    }
    damage = [*video.notes, *notes.damage]
    conventions = Conventions(
        evidence=notes.evidence | {"steps": f"{rate:g} a second", "clock": settled.why},
        doubts=(*damage[1:], *notes.doubts, *settled.doubts, *_losses(causes), *_key_doubts(controls, source)),
        own_folders=own_folders,
        is_from_events=True,
        clock=settled.clock,
        clock_confidence=settled.confidence,
        group=group,
    )
    image = Stream(name=FRAMES, shape=video.shape, dtype="uint8", kind="image")
    schema = Schema(inputs=(image,), targets=streams_of({ACTION: actions}, {ACTION: kept.names}), timeline=True)
    rows |= {MISSING: missing} if missing.any() else {}
    return Recording(schema, rows, conventions, next(iter(damage), None), video_frames=video_frames)


def match_pictures(video: VideoSpan, controls: Controls, clock: Clock | None) -> sync.Match:
    """Decodes a video only to find what its pictures say about a log's clock. `clock` may overrule its frame rate."""
    return sync.find_clock(motion_of(video, *frame_times(video, clock)), controls)


def _covered(controls: Controls, edges: Array, video_end: float) -> Array:
    """Returns a mask of the steps that lie wholly within the log's time, given their edges on its clock."""
    stop = np.inf if video_end <= controls.stop + controls.quiet_end + TIE else controls.stop
    return np.asarray((edges[:-1] >= controls.start - TIE) & (edges[1:] <= stop + TIE))


def _losses(causes: dict[str, Array]) -> Iterator[Message]:
    """Yields a warning that counts the steps left out, each under the first of its `causes`."""
    counted, parts = np.zeros(len(next(iter(causes.values()))), bool), []
    for cause, mask in causes.items():
        if count := np.count_nonzero(mask & ~counted):
            parts.append(f"{count:,} since {cause}")
        counted |= mask
    if parts:
        reasons = f": {'; '.join(parts)}" if len(parts) > 1 else f", {parts[0].partition(' ')[2]}"
        yield Message("steps_left_out", f"{counted.sum():,} of its {len(counted):,} steps are left out{reasons}.")


def _key_doubts(controls: Controls, source: Source) -> Iterator[Message]:
    if source.settings.events.keys is None and controls.other_presses:
        text = (
            f"{controls.other_presses:,} presses are not stored, as typing or unknown keys. Set events.keys to choose."
        )
        yield Message("typing_not_stored", text)
    unused = (name for name, each in controls.streams.items() if isinstance(each, Spans) and not len(each.starts))
    if unknown := [name for name in unused if not is_known(name)]:
        text = f"events.keys has {listed(unknown)}, which playmill does not know as a key. Check the spelling."
        yield Message("unknown_key", text)
