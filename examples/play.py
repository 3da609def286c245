"""Let a player from train_player.py watch the screen, press keys and move the mouse. Needs PyTorch, mss and pynput.

python examples/play.py player
"""

import argparse
import json
import re
import signal
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import mss
import numpy as np
import torch
from PIL import Image
from pynput import keyboard, mouse
from train_player import Player

import playmill

USUAL_RATE = 10  # Steps a second, for recordings that have no times.
MOVEMENT = ("mouse_dx", "mouse_dy", "wheel")
Button = keyboard.Key | keyboard.KeyCode | mouse.Button


class Agent:
    """A saved player, which turns each picture of the screen into the values of its controls."""

    def __init__(self, folder: Path, at_random: bool) -> None:
        self.saved = torch.load(folder / "player.pt", map_location="cpu", weights_only=True)
        self.player, self.at_random = Player(**self.saved["layout"]).eval(), at_random
        self.player.load_state_dict(self.saved["weights"])
        self.live = playmill.Preprocessor.from_dataset(
            folder, windows=self.saved["windows"], channel_order="rgb", flip_vertical=False
        )
        inputs = json.loads((folder / "manifest.json").read_bytes())["schema"]["inputs"]
        if len(inputs) > 1:
            sys.exit(
                f"The screen gives only frames, and this player's dataset has {[each['name'] for each in inputs]}."
            )
        height, width, channels = inputs[0]["shape"]
        self.size, self.mode = (width, height), {1: "L", 3: "RGB", 4: "RGBA"}[channels]
        # Binned controls are among `live.controls`. A recorded choice with many values gets a name for each value.
        branches = zip(self.saved["controls"].get("branches", {}).items(), self.player.choices, strict=True)
        self.choices = [
            {1: name} if kind == "button" else {value: f"{name}:{value}" for value in values}
            for (name, kind), values in branches
            if name not in self.live.controls
        ]
        self.names = [*self.live.controls, *self.saved["class_names"]]
        self.names += [name for names in self.choices for name in names.values()]

    def act(self, picture: Image.Image) -> dict[str, float]:
        # The Preprocessor takes frames at their recorded size, and shrinks and scales them as the dataset did.
        frames = self.live.push(np.asarray(picture.resize(self.size, Image.Resampling.BOX).convert(self.mode)))
        targets = {name: batch[0] for name, batch in self.player.predict(frames[None], self.at_random).items()}
        chosen = (names.get(int(targets["branches"][number])) for number, names in enumerate(self.choices))
        values = dict.fromkeys(filter(None, chosen), 1.0)
        if self.live.controls:
            values |= zip(self.live.controls, self.live.action(targets).tolist(), strict=True)
        if "label" in targets:
            values[self.saved["class_names"][targets["label"]]] = 1.0
        return values


class Hands:
    """Holds keys and mouse buttons down, and moves the mouse."""

    def __init__(self, raw_mouse: bool) -> None:
        self.keyboard, self.mouse, self.held = keyboard.Controller(), mouse.Controller(), set()
        self.move = self.mouse.move
        if raw_mouse:
            from raw_mouse import mover

            self.move = mover()

    def hold(self, buttons: set[Button]) -> None:
        """Presses these buttons if they are up, and releases all the others."""
        for button in self.held - buttons:
            self.device_of(button).release(button)
            self.held.remove(button)
        for button in buttons - self.held:
            self.held.add(button)  # Noted first, so that an interruption never leaves a key down unnoticed.
            self.device_of(button).press(button)

    def device_of(self, button: Button) -> keyboard.Controller | mouse.Controller:
        return self.mouse if isinstance(button, mouse.Button) else self.keyboard


def button_called(name: str) -> Button | None:
    """Returns the key or mouse button that has this name in playmill, such as `w`, `space` or `mouse_left`."""
    if len(name) == 1:  # Under X11, pynput sends a character to one window only, and a key's code as a real press.
        return keyboard.KeyCode.from_vk(ord(name)) if sys.platform == "linux" else keyboard.KeyCode.from_char(name)
    if name.startswith("mouse_"):
        return mouse.Button.__members__.get(name.removeprefix("mouse_"))
    return keyboard.Key.__members__.get({"escape": "esc", "win": "cmd"}.get(name, name))


def keys_in(name: str) -> list[str]:
    """Returns the keys that a name such as `space`, `up_left`, `w+shift` or T.E.D.D.'s `AW` stands for, if any."""
    parts = [name.lower()], re.split("[+ ]", name.lower()), name.lower().split("_")
    if re.fullmatch("[WASD]+", name):
        parts = [list(name.lower())]
    return next((keys for keys in parts if all(map(button_called, keys))), [])


def bind(names: list[str], given: list[str]) -> dict[str, list[str]]:
    """Returns the keys that each control or class presses. `given` has the user's own choices, such as `jump=space`."""
    are_unnamed = all(map(str.isdigit, names))  # Classes with no names are numbered, and do not mean the number keys.
    bindings = {name: [] if are_unnamed else keys_in(name) for name in names if name not in MOVEMENT}
    for name, _, keys in (each.partition("=") for each in given):
        if name not in bindings or (keys and not keys_in(keys)):
            sys.exit(f"--keys takes NAME=KEY, with a key such as w, space or mouse_left, and one of {list(bindings)}.")
        bindings[name] = keys_in(keys)
    for name, keys in bindings.items():
        print(f"{name} presses {'+'.join(keys) or 'nothing'}")
    if not any(bindings.values()) and not set(MOVEMENT) & set(names):
        sys.exit(f"No name is that of a key. Say what to press, as in --keys {names[0]}=space.")
    return bindings


def main(options: argparse.Namespace) -> None:
    torch.set_num_threads(1)  # The game needs the other cores.
    agent, hands, stop = Agent(options.player, options.sample), Hands(options.raw_mouse), threading.Event()
    bindings, rate = bind(agent.names, options.keys), options.rate or agent.saved["rate"] or USUAL_RATE
    for name in {"SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda *_: sys.exit("Stopped."))

    with ExitStack() as on_exit:
        screen = on_exit.enter_context(mss.MSS())
        region = dict(zip(("left", "top", "width", "height"), options.region, strict=False)) or screen.primary_monitor

        def look() -> Image.Image:
            shot = screen.grab(region)
            return Image.frombytes("RGB", shot.size, shot.bgra, "raw", "BGRX")

        if abs(region["width"] / region["height"] * agent.size[1] / agent.size[0] - 1) > 0.05:
            print("Warning: the recordings, at {}x{}, have another shape. Give --region.".format(*agent.size))
        agent.act(look())  # The first step is slow, so it is taken before the countdown.
        agent.live.reset()
        keyboard.Listener(on_press=lambda key: stop.set() if key == keyboard.Key[options.stop] else None).start()
        print(f"Click on the game. Play starts in {options.countdown} s, and {options.stop.upper()} stops it.")
        for left in range(options.countdown, 0, -1):
            print(left, flush=True)
            if stop.wait(1):
                return

        on_exit.callback(hands.hold, set())
        steps, started = 0, time.monotonic()
        while not stop.is_set() and (now := time.monotonic()) - started < options.seconds:
            values = agent.act(picture := look())
            pressed = (key for name, keys in bindings.items() if values.get(name, 0) >= 0.5 for key in keys)
            hands.hold(set(map(button_called, pressed)))
            dx, dy, wheel = (round(values.get(name, 0)) for name in MOVEMENT)
            if dx or dy:
                hands.move(dx, dy)
            if wheel:
                hands.mouse.scroll(0, wheel)
            steps += 1
            stop.wait(now + 1 / rate - time.monotonic())
    if steps:
        picture.save(seen := options.player / "last-screen.png")
        print(
            f"Played {steps / (time.monotonic() - started):.1f} of {rate:g} steps a second. {seen} shows what it saw."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("player", type=Path, help="the folder that train_player.py saved")
    parser.add_argument(
        "--region",
        type=int,
        nargs=4,
        default=(),
        metavar=("LEFT", "TOP", "WIDTH", "HEIGHT"),
        help="where the game is, in pixels (default: the whole main monitor)",
    )
    parser.add_argument("--keys", nargs="+", default=[], metavar="NAME=KEY", help="such as jump=space run=shift+w")
    parser.add_argument("--raw-mouse", action="store_true", help="for a game in which the mouse turns the view")
    parser.add_argument("--sample", action="store_true", help="draw each action at random, by its probability")
    parser.add_argument("--rate", type=float, help="steps a second (default: the dataset's, or else 10)")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--countdown", type=int, default=5, help="seconds to wait before playing (default: 5)")
    parser.add_argument("--stop", default="f8", choices=keyboard.Key.__members__, metavar="KEY", help="default: f8")
    options = parser.parse_args()
    if not (options.player / "player.pt").exists():
        parser.error(f"{options.player} has no player.pt: give the folder that train_player.py saved")
    main(options)
