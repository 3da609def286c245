"""Records the practice game of examples/, and trains players on it with train_player.py."""

import contextlib
import io
import json
import re
import runpy
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np
from examples import practice_game

from support.tools import require_package

SMALL_VIDEO = {"storage": "video", "video": {"size": [72, 128]}}
MOUSE_COUNTS = 12


class Scores(NamedTuple):
    player: float
    commonest: float | None
    copycat: float | None
    balanced: float | None = None
    chance: float | None = None


def record(captures, games=4, seconds=12, *, with_mouse=False):
    """Saves screen recordings. `with_mouse` logs each step of walking as a movement of the mouse, and not as a key."""
    for seed in range(games):
        practice_game.record(log := captures / f"game{seed}.jsonl", seed, seconds)
        if with_mouse:
            events = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
            log.write_text("".join(json.dumps(each) + "\n" for each in _walked_by_mouse(events)), encoding="utf-8")


def _walked_by_mouse(events):
    for event, following in zip(events, [*events[1:], None], strict=True):
        if event.get("key") not in ("left", "right"):
            yield event
        elif event["event"] == "key_press":
            dx = MOUSE_COUNTS * (1 if event["key"] == "right" else -1)
            for time in np.arange(event["time"], following["time"], 1 / practice_game.FPS).tolist():
                yield {"time": time, "event": "mouse_move", "dx": dx, "dy": 0}


def train(project, epochs, minutes=60, store=None):
    """Saves a player in the project's folder `player`, and returns the rows of the table of scores by name.

    The script runs in this process, which saves importing PyTorch each time.
    """
    require_package("torch")
    script = practice_game.__file__.replace("practice_game", "train_player")
    command = [
        script,
        store or project.store,
        "--out",
        project.folder / "player",
        "--epochs",
        epochs,
        "--minutes",
        minutes,
    ]
    with mock.patch.object(sys, "argv", list(map(str, command))), contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(script, run_name="__main__")
    rows = re.findall(r"(?m)^(\w[\w ]+ of \w+)((?: +[\d.-]+)+)$", printed.getvalue())
    print(printed.getvalue())
    return {name: Scores(*(None if cell == "-" else float(cell) for cell in cells.split())) for name, cells in rows}
