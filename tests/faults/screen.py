"""A screen recording of any length, whose frames say which they are."""

import numpy as np

from events.playing import START, Event, as_csv, raw
from formats.writers import B_FRAMES, numbered, write, write_video
from support.editing import table

SYNC = table("sync", recording="play.mkv", video_start=START)
FRAMES_A_STEP = 2


def record_screen(project, steps=80, options=B_FRAMES):
    """Saves a video and its log, and an edits file that lines them up. Under the numbers, a pattern drifts."""
    numbers = np.arange(FRAMES_A_STEP * steps)
    frame, y, x, channel = np.ogrid[: len(numbers), :16, :80, :3]
    waves = np.uint8(127 + 100 * np.sin((x + frame) / 7 + y / 5 + channel))
    frames = np.concatenate([numbered(numbers), waves], axis=1)
    write_video(project.captures / "play.mkv", frames, options=options, milliseconds=25 * numbers)
    taps = [Event(ms, "up" if ms % 740 else "down", "w") for ms in range(-740, 50 * steps + 740, 370)]
    write(project.captures / "play.csv", as_csv(raw(taps)))
    write(project.folder / "edits.toml", SYNC)
