"""examples/play.py watches an X server of our own, and its presses arrive there."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import takewhile

import numpy as np
import pytest
from examples import practice_game

from desktop.capture import running, wait_for, x_server
from support import practice
from support.project import Project
from support.servers import wait_for as wait_until
from support.tools import missing, require_package

pytestmark = pytest.mark.desktop


class Desktop:
    """An X server, the programs that run on it, and what it says of its keyboard and its pointer."""

    def __init__(self, programs, examples):
        from Xlib.display import Display

        self._programs, self._examples = programs, examples
        self._environment = os.environ | {"DISPLAY": programs.enter_context(x_server("800x600"))}
        self._server = programs.enter_context(closing(Display(self._environment["DISPLAY"])))

    def start(self, script, *arguments):
        command = sys.executable, "-u", self._examples / script, *map(str, arguments)
        return self._programs.enter_context(running(*command, env=self._environment))

    def xdotool(self, words):
        return subprocess.check_output(["xdotool", *words.split()], env=self._environment, text=True, timeout=60)

    def held(self):
        """Returns X's names for the keys that are down, with "mouse" if the left button is."""
        from Xlib import XK, X

        down = np.flatnonzero(np.unpackbits(np.uint8(self._server.query_keymap()), bitorder="little")).tolist()
        names = {value: name.removeprefix("XK_") for name, value in vars(XK).items() if name.startswith("XK_")}
        keys = {names[self._server.keycode_to_keysym(code, 0)] for code in down}
        return keys | ({"mouse"} if self.pointer().mask & X.Button1Mask else set())

    def pointer(self):
        return self._server.screen().root.query_pointer()


@pytest.fixture
def desktop(repository):
    for package in ("mss", "pynput", "torch", "tkinter"):
        require_package(package)
    for program in ("Xvfb", "xdotool"):
        if not shutil.which(program):
            missing(f"{program} is not installed")
    with ExitStack() as programs:
        yield Desktop(programs, repository / "examples")


def player_that_always(folder, outputs, settings, **arrays):
    """Trains a player on these actions, and then fixes its network's outputs, whatever the screen shows."""
    import torch

    project, steps = Project(folder), len(arrays["actions"])
    project.record_arrays("a.npz", frames=np.random.default_rng(0).integers(0, 256, (steps, 12, 16, 3), "u1"), **arrays)
    project.build(**settings)
    practice.train(project, epochs=1)
    saved = torch.load(file := folder / "player/player.pt")
    *_, weights, bias = saved["weights"].values()
    weights.zero_()
    bias.copy_(torch.tensor(outputs))
    torch.save(saved, file)
    return file.parent


def test_a_player_that_learnt_from_screen_recordings_takes_coins_in_the_games_window(desktop, project):
    practice.record(project.captures)
    project.build(**practice.SMALL_VIDEO)
    practice.train(project, epochs=8)
    desktop.start("practice_game.py")
    title = desktop.xdotool("search --sync --name coins windowfocus --sync getwindowname")
    assert title.startswith("0 coins")

    playing = desktop.start("play.py", project.folder / "player", "--countdown=0", *title.split()[2:])

    # A coin is at most 20 steps away. With no keys, or with any one key held, none is ever taken.
    wait_until(lambda: int(desktop.xdotool("search --name coins getwindowname").split()[0]) >= 3, seconds=60)
    desktop.xdotool("key F8")
    assert float(wait_for(r"of ([\d.]+) steps a second", playing.stdout)[1]) == practice_game.FPS
    assert (playing.wait(30), desktop.held()) == (0, set())


def test_keys_and_a_binned_raw_mouse_arrive_and_a_signal_releases_them(desktop, tmp_path):
    names = ["w", "s", "shift", "mouse_left", "mouse_dx", "mouse_dy"]
    actions = np.float32([[0, 1, 0, 1, -3, 1], [1, 0, 1, 0, 3, -1], [1, 1, 0, 0, 0, 0]] * 2)
    settings = {"arrays.action_names": names, "action_bins": {"mouse_dx": 3, "mouse_dy": 3}}
    player = player_that_always(tmp_path, [9, -9, 9, 9, 0, 0, 9, 9, 0, 0], settings, actions=actions)
    desktop.xdotool("mousemove 100 400")

    playing = desktop.start("play.py", player, "--countdown=0", "--raw-mouse")

    wait_until(lambda: desktop.pointer().root_x > 110, seconds=60)
    assert desktop.held() == {"w", "Shift_L", "mouse"}
    playing.terminate()
    assert (playing.wait(30), desktop.held()) == (1, set())
    assert desktop.pointer().root_x - 100 == 3 * (400 - desktop.pointer().root_y)


def test_a_class_presses_the_keys_that_it_is_given_after_the_countdown_and_until_the_time_is_over(desktop, tmp_path):
    settings = {"arrays.action_names": ["wait", "jump", "up_left"]}
    player = player_that_always(tmp_path, [0, 9, 0], settings, actions=np.arange(6) % 3)

    playing = desktop.start("play.py", player, "--countdown=2", "--seconds=2", "--keys", "jump=space+d")

    printed = "".join(takewhile(lambda line: line != "2\n", playing.stdout))
    assert desktop.held() == set()
    assert dict(re.findall(r"(\w+) presses (\S+)", printed)) == {
        "wait": "nothing",
        "jump": "space+d",
        "up_left": "up+left",
    }
    wait_until(lambda: desktop.held() == {"space", "d"}, seconds=30)
    assert (playing.wait(30), desktop.held()) == (0, set())


def test_classes_with_no_names_do_not_press_the_number_keys(desktop, tmp_path):
    player = player_that_always(tmp_path, [0, 9, 0], {}, actions=np.arange(6) % 3)
    playing = desktop.start("play.py", player, "--countdown=0", "--seconds=0", "--keys", "2=space")
    assert re.findall(r"\d presses (\S+)", playing.stdout.read()) == ["nothing", "nothing", "space"]
