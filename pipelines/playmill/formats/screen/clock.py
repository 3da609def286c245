"""Settles the clock that puts a log in step with its video, from what the user, the files and the pictures say."""

import math
from typing import NamedTuple

import numpy as np

from playmill.formats.containers.video import VideoSpan
from playmill.model.clock import Clock
from playmill.model.errors import RecordingError, SyncError
from playmill.model.messages import Message
from playmill.tables.columns import Array
from playmill.timed.controls import Controls
from playmill.timed.resampling import TIE
from playmill.timed.sync import WHOLE, Match

AGREEMENT_SECONDS = 0.15
"""How far the pictures may seem to be from a right clock, since a game takes a moment to show what a key did."""
UNTRUSTED_END = "the video's motion does not match the log at its start or end"
_NEAR_ZERO_SECONDS = 60
_LIKE_LENGTHS = 0.1
_LEAST_OVERHANG_SECONDS = 1
_HOW_TO_SPLIT = 'as "Splitting a paused video" in docs/screen.md shows'
_UNCONFIRMED_ZERO = Message(
    "clock_unconfirmed",
    "its log is taken to count from the video's start, but the pictures do not confirm that, or that the log is this "
    "video's. Check it with `playmill review`.",
)


class Settled(NamedTuple):
    clock: Clock
    why: str
    """Where the clock came from, for `inspect` to show."""
    confidence: float | None = None
    """How strongly the pictures bear the clock out, from 0 to 1, or None if they cannot tell."""
    doubts: tuple[Message, ...] = ()
    trusted: tuple[float, float] = WHOLE
    """The video's seconds from and up to which the clock is trusted. A stated one is trusted throughout."""

    def covers(self, edges: Array) -> Array:
        """Returns a mask of the steps for which the clock is trusted, given their edges in the video's seconds."""
        return np.asarray((edges[:-1] >= self.trusted[0] - TIE) & (edges[1:] <= self.trusted[1] + TIE))


def frame_times(video: VideoSpan, clock: Clock | None) -> tuple[Array, float]:
    """Returns each frame's time in seconds from the first, and the video's duration. A clock's `fps` overrules both."""
    stretch = len(video.times) / video.duration / clock.fps if clock and clock.fps and video.duration else 1
    return (video.times - video.times[0]) * stretch, video.duration * stretch


def counts_from_zero(first_time: float) -> bool:
    """Tells whether a log's times count from when its logger started, and not from 1970 or the machine's start."""
    return abs(first_time) <= _NEAR_ZERO_SECONDS


def settle(video: VideoSpan, controls: Controls, match: Match, given: Clock | None, stated: Clock | None) -> Settled:
    """Returns the clock to go by, or raises `SyncError` with the `[[sync]]` lines that would settle the doubt.

    A video that follows its log only in part raises a plain `RecordingError`, since no one clock would be right.
    `given` is the user's clock, which always wins. `stated` is the one that the files give, which is believed unless
    the pictures clearly say otherwise. `match` is what the pictures say.
    """
    seconds = frame_times(video, given)[1]
    found = match.clock if match.is_sure else None
    if given:
        return _checked(given, "as edits.toml says", match, seconds)
    if found and match.speed != 1:
        fps = _true_fps(video, match.speed)
        cause = f"its video's frame rate is false: by the pictures, the frames were taken at {fps:g} a second."
        raise SyncError(cause, Clock(video_start=found.video_start, fps=fps), code="false_frame_rate")
    believed = stated or (Clock(video_start=0) if counts_from_zero(controls.start) else None)
    why = "as the files say" if stated else "the log's times count from the video's start"
    if found and believed and abs(found.video_start - believed.video_start) <= AGREEMENT_SECONDS:
        drifts = _largest_difference(found, believed, seconds) > AGREEMENT_SECONDS
        clock = believed.model_copy(update={"drift": found.drift}) if drifts else believed
        why += ", with the drift that the pictures show" * drifts
        return Settled(clock, why, match.confidence, trusted=WHOLE if stated else match.followed)
    if found and stated:
        cause = f"its files say when the video began, but {_disagreement(found, stated, seconds)}."
        cause += " Its first seconds may lie before a pause, so cut them if you take that." * (match.followed[0] > 0)
        raise SyncError(cause, found, code="clock_disagrees")
    if found:
        return Settled(found, "found from the pictures", match.confidence, trusted=match.followed)
    if stated:
        return _checked(stated, why, match, seconds)
    if match.followed != WHOLE:
        raise RecordingError(
            f"{_followed_part(match)}, so the recording may have been paused, and no one clock fits all of it. "
            f"Split the video where the picture jumps, near {_breaks(match)}, {_HOW_TO_SPLIT}. If the rest of the "
            "video is not play, keep only the part that is.",
            code="unknown_clock",
        )
    if believed and not match.can_tell:
        _require_like_lengths(video, controls, match)
        return Settled(believed, why, doubts=(_UNCONFIRMED_ZERO,) if match.clock else ())
    raise _unsure(match, believed or match.clock or Clock(video_start=controls.start))


def _checked(clock: Clock, why: str, match: Match, seconds: float) -> Settled:
    """Returns a clock that is believed, with a warning if the pictures should have borne it out and do not."""
    found = match.clock if match.is_sure else None
    remedy = "If so, its steps have the controls of other moments. Check it with `playmill review`."
    if found and match.speed != 1:
        fault = "the video's frame rate seems false"
    elif found and _largest_difference(found, clock, seconds) > AGREEMENT_SECONDS:
        fault = _disagreement(found, clock, seconds)
    elif match.followed != WHOLE:
        fault = _followed_part(match)
        remedy = (
            "If the recording was paused there, the steps beyond the pause are published with the wrong controls, "
            "which are off by the length of the pause. Cut those steps in `playmill review`, or split the video near "
            f"{_breaks(match)}, {_HOW_TO_SPLIT}."
        )
    elif found:
        return Settled(clock, why, match.confidence)
    elif match.can_tell:
        fault = _why_unsure(match)
    else:
        return Settled(clock, why)
    return Settled(clock, why, 0, (Message("clock_unconfirmed", f"its clock is taken {why}, but {fault}. {remedy}"),))


def _largest_difference(one: Clock, other: Clock, seconds: float) -> float:
    ends = np.array([0, seconds])
    return float(np.abs(one.on_log(ends) - other.on_log(ends)).max())


def _disagreement(found: Clock, other: Clock, seconds: float) -> str:
    apart = _largest_difference(found, other, seconds)
    return f"the pictures show it up to {apart:.2f} s out, with video_start = {found.video_start:.3f}"


def _true_fps(video: VideoSpan, speed: float) -> float:
    return float(f"{len(video.times) / video.duration / speed:.5g}")


def _require_like_lengths(video: VideoSpan, controls: Controls, match: Match) -> None:
    """Raises if a log that is taken to start with its video runs on well past it, as a false frame rate would cause."""
    log_seconds, slack = controls.stop, max(_LEAST_OVERHANG_SECONDS, _LIKE_LENGTHS * video.duration)
    if log_seconds - video.duration > slack:
        if controls.start > slack:  # Then its zero is probably not the video's start after all.
            raise _unsure(match, Clock(video_start=controls.start))
        raise SyncError(
            f"its log lasts {log_seconds:,.1f} s and its video {video.duration:,.1f} s, so the video's frame rate "
            "may be false. The table below is only a guess. If the logger just ran for longer, leave out fps, and make "
            "video_start the seconds by which it began first. Then check it in `playmill review`.",
            Clock(video_start=0, fps=_true_fps(video, log_seconds / video.duration)),
            code="false_frame_rate",
        )


def _followed_part(match: Match) -> str:
    first, last = match.followed
    ends = [f"from about {first:.0f} s"] * (first > 0) + [f"up to about {last:.0f} s"] * (last < math.inf)
    return f"the pictures follow the log only {' '.join(ends)} of the video"


def _breaks(match: Match) -> str:
    return " and ".join(f"{each:.0f} s" for each in match.followed if 0 < each < math.inf)


def _why_unsure(match: Match) -> str:
    if match.can_tell:
        return "the pictures do not clearly follow the log, so it may be another video's, or the recording was paused"
    return "there is too little play to find that from the pictures"


def _unsure(match: Match, guess: Clock) -> SyncError:
    if_paused = f" No one clock fits a paused video, so split that instead, {_HOW_TO_SPLIT}." * match.can_tell
    return SyncError(
        f"its log does not say when the video began, and {_why_unsure(match)}.{if_paused} `video_start` is the log's "
        "time at the video's first frame, in seconds. The one below is only a guess: once it is set, check and nudge "
        "it in `playmill review`.",
        guess,
        code="unknown_clock",
    )
