"""Tiny recordings of the kinds that the manual's examples take for granted, saved under the current folder."""

import datetime
import json
from pathlib import Path

import numpy as np
from PIL import Image

from formats.writers import FPS, write_video
from support.recordings import save_arrays, save_rows, tedd_rows

BUTTONS = ["ATTACK", "MOVE_LEFT", "MOVE_RIGHT", "TURN_LEFT_RIGHT_DELTA"]
VIDEO_START = 1_797_970_503.25
"""The log's time at the first frame of the first screen recording, as the manual has it."""


def steps(path, count=40, shape=(12, 16), **more):
    """Saves one episode as a Doom recorder would, and returns its arrays. `more` adds arrays, or removes with None."""
    random = np.random.default_rng(list(path.encode()))
    arrays = {
        "screen": random.integers(0, 256, (count, *shape, 3), np.uint8),
        "game_variables": random.normal(size=(count, 5)).astype(np.float32),
        "action": np.hstack([random.integers(0, 2, (count, 3)), random.normal(size=(count, 1))]),
        "reward": np.ones(count),
        "time": np.arange(count) / 20,
        "button_names": BUTTONS,
    } | more
    arrays = {name: values for name, values in arrays.items() if values is not None}
    save_arrays(Path(path), **arrays)
    return arrays


def doom(folder="captures", **options):
    """Saves two tasks' episodes of 40 steps: two for train, one for dev and one for test. Returns the last's arrays."""
    for path in ("defend_the_center/train/a", "health_gathering/train/b", "defend_the_center/test/c"):
        steps(f"{folder}/{path}.npz", **options)
    return steps(f"{folder}/defend_the_center/dev/d.npz", **options)


def driving(folder="captures"):
    """Saves T.E.D.D. recordings of six rows at the real size, one for each split."""
    for seed, split in enumerate(("train", "dev", "test")):
        save_rows(Path(folder, split, "training_data0.npz"), tedd_rows(seed, 6, (270, 480, 3)), compress=False)


def screen(folder="captures", sessions=3, seconds=12, size=(128, 224)):
    """Saves videos as OBS names them, each with a log that began 12 s before. Returns the last video's frames."""
    for number in range(sessions):
        began = datetime.datetime(2026, 12, 22, 20 + number, 15, 3)
        video, log = (f"{folder}/{began - datetime.timedelta(seconds=early):%Y-%m-%d %H-%M-%S}" for early in (0, 12))
        frames = session(f"{video}.mkv", f"{log}.jsonl", VIDEO_START + 3600 * number, seconds, size, seed=number)
    return frames


def session(video, log, start, seconds=12, size=(128, 224), seed=0):
    """Saves a view that the mouse turns, so that the clock can be found from the pictures. Returns the frames."""
    random, count, (height, width) = np.random.default_rng(seed), seconds * FPS, size
    coarse = Image.fromarray(random.integers(0, 256, (8, 64, 3), np.uint8))
    world = np.asarray(coarse.resize((5 * width, height), Image.Resampling.BICUBIC))
    turns = random.integers(-5, 6, count).repeat(3)[:count]
    frames = [np.roll(world, -left, axis=1)[:, :width].copy() for left in np.cumsum(turns) - turns]
    write_video(Path(video), frames, options={"preset": "ultrafast", "threads": "1"})
    events = [(-12 * FPS, "start", {}), (count + FPS, "end", {})]
    events += [(step + 0.5, "mouse_move", {"dx": 4 * int(dx), "dy": step % 3 - 1}) for step, dx in enumerate(turns)]
    for step, key in zip(range(0, count, 8), random.choice([*"wasd", "space", "shift"], count), strict=False):
        events += [(step + 0.2, "key_press", {"key": key}), (step + 5.2, "key_release", {"key": key})]
    for step in range(3, count, 25):
        events += [(step + 2 * up, "mouse_click", {"button": "left", "pressed": not up}) for up in (0, 1)]
    events.sort(key=lambda event: event[0])
    lines = [json.dumps({"time": start + step / FPS, "event": kind} | more) for step, kind, more in events]
    Path(log).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return frames
