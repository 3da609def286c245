"""Pairs a video's frames with the rows of its log: by order, or by time."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from playmill.formats.containers.member import Member, Members, in_memory, of_texts
from playmill.formats.containers.video import Clip
from playmill.formats.layout import clock
from playmill.formats.layout.joining import join_members
from playmill.formats.layout.reading import Known
from playmill.formats.layout.roles import Roles, find_roles
from playmill.formats.reader import Source
from playmill.model.errors import BrokenFileError, DoubtError, RecordingError
from playmill.tables.columns import Array

_SLACK_SECONDS = 1e-3
_NUMBER = re.compile(r"[0-9]+")


def with_video(members: Members, name: str, file: Path, source: Source, known: Known) -> tuple[Members, Known]:
    """The log's members with the video as one more, and a row for each step."""
    clip, settings = Clip(file, source.limits), source.settings.arrays
    members = join_members(members, settings)
    earlier, frames = {key: each for key, each in members.items() if each.origin == "file"}, clip.member(name)
    roles = find_roles({name: frames} | members, settings.model_copy(update={"observations": (name,)}))
    own, logs = (_NUMBER.findall(each.stem) for each in (file, source.path))
    if own and logs and own != logs:
        known = known.doubting(f"it is paired with {file.name}, the only video beside it, though their numbers differ.")
    if roles.actions[0].rows == frames.rows:
        return earlier | {name: frames} | members, known
    cause = f"{file.name} has {frames.rows:,} frames, and the log has {roles.actions[0].rows:,} rows"
    if frames.rows < clip.promised - 1 or not frames.rows:
        raise BrokenFileError(f"{cause}. The video's header promises {clip.promised:,}, so it was cut short")
    if "time" not in roles.others or earlier:
        raise BrokenFileError(f"{cause}. They pair only if the counts agree, or by a column of seconds in arrays.time")
    if not settings.time:
        cause += ". They can pair by time, with each row holding until the next."
        raise DoubtError(cause, {"time": roles.others["time"].name})
    return _by_time(members, roles, name, clip, known)


def _by_time(members: Members, roles: Roles, name: str, clip: Clip, known: Known) -> tuple[Members, Known]:
    time, frame_times = roles.others["time"], clip.times - clip.times[0]
    seconds, known = _seconds_into_the_video(time, frame_times[-1], known)
    held = np.searchsorted(seconds, frame_times + _SLACK_SECONDS, side="right") - 1
    is_stale = (held >= 0) & (frame_times - seconds[held] > clock.longest_step(seconds))
    # A log of changes says nothing while a key is held. One at a steady rate that falls silent has stopped.
    is_steady = len(seconds) > 5 and np.quantile(np.diff(seconds), 0.9) < 1.5 * clock.usual_step(seconds)
    if is_steady and is_stale.any():
        is_stale = np.isin(held, held[is_stale]) & (frame_times - seconds[held] > 2 * clock.usual_step(seconds))
        note = f"dropped {is_stale.sum():,} of {len(held):,} frames, during which the log is silent."
        held, known = np.where(is_stale, -1, held), replace(known, damage=known.damage or note)
    elif is_stale[-1]:
        known = known.doubting(
            "its last row is held for over a second, until the video ends. Check that the log is whole."
        )
    shown = np.flatnonzero(held >= 0)
    if not len(shown):
        raise RecordingError(
            f"no frame of the video is shown at the times in {time.name}. Check that they are seconds."
        )
    once = {each.name: "last" for each in roles.end_flags.values()}
    once |= {roles.others[role].name: "first" for role in ("rewards", "episode_starts") if role in roles.others}
    by_frame = {
        key: _resampled(each, held[shown], once.get(key)) for key, each in members.items() if each.rows == time.rows
    }
    ticks = frame_times[shown] * (clock.ticks_a_second(time, frame_times) or 1)
    by_frame[time.name] = in_memory(time.name, ticks, time.limits)
    return {name: clip.member(name, shown)} | members | by_frame, known


def _seconds_into_the_video(time: Member, duration: float, known: Known) -> tuple[Array, Known]:
    ticks = time.read().ravel().astype(np.float64)
    if len(ticks) != time.rows or time.blank is not None or not np.isfinite(ticks).all() or (np.diff(ticks) < 0).any():
        raise RecordingError(f"{time.name} must give every row a time, in rising order, to pair it with the video.")
    lasts_a_thousand_videos = 500 * duration < ticks[-1] - ticks[0] < 2000 * duration
    seconds = ticks / (clock.ticks_a_second(time, ticks) or (1000 if lasts_a_thousand_videos else 1))
    if seconds[0] > duration:
        seconds = seconds - seconds[0]
        known = known.doubting(f"{time.name} does not count from the video's start, so it is taken to start with it.")
    if (overhang := seconds[-1] - duration) > max(clock.GAP_SECONDS, duration):
        raise BrokenFileError(
            f"{time.name} runs to {seconds[-1]:g}, and the video ends at {duration:.2f} s. "
            "It is not in seconds, or the video was cut short"
        )
    if overhang > clock.GAP_SECONDS:
        known = replace(known, damage=f"the log goes on for {overhang:.1f} s after the video, and that is left out.")
    return seconds, known


def _resampled(member: Member, held: Array, once: str | None) -> Member:
    """A reward or a flag counts once, at its row's `first` or `last` frame, even if that row is over between frames."""
    if member.is_text:
        return of_texts(member.name, np.array(member.texts(), object)[held].tolist(), member.limits)
    if not member.is_numeric:
        return member
    column = member.read()
    if once is None or member.name in ("discount", "not_done"):
        blank = None if member.blank is None else member.blank[held]
        return replace(in_memory(member.name, column[held], member.limits, blank), is_sparse=member.is_sparse)
    rows = np.arange(held[-1] + 1)
    frames = np.searchsorted(held, rows) if once == "first" else np.maximum(np.searchsorted(held, rows, "right") - 1, 0)
    totals = np.bincount(frames, column.reshape(len(column), -1)[rows, 0], len(held))
    return in_memory(member.name, totals, member.limits)
