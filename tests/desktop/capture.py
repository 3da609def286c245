"""Records a real game as a user would: Doom in a window, ffmpeg on the screen, and the manual's logger beside it.

xdotool plays, on an X server of our own. For a longer capture than the test's:

    PYTHONPATH=tests python -m desktop.capture FOLDER --seconds 300
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

LOGGER = Path(__file__).parents[2] / "examples/log_input.py"
LOGGERS = {"positions": [], "raw": ["--raw-mouse"]}
"""The loggers that run side by side: each one's folder, and its options."""
KEYS = {"w": "+forward", "a": "+moveleft", "s": "+back", "d": "+moveright", "shift": "+speed"}
OTHER_KEY = "z"  # It is pressed too, and must reach no log.
MOVES_A_SECOND = 125  # As a plain USB mouse reports.
GAME = """
import vizdoom
game = vizdoom.DoomGame()
game.load_config(vizdoom.scenarios_path + "/deathmatch.cfg")
game.set_mode(vizdoom.Mode.ASYNC_SPECTATOR)  # The game runs by the clock, and reads the keyboard and the mouse itself.
game.set_screen_resolution(vizdoom.ScreenResolution.RES_320X240)
game.set_window_visible(True)
game.set_render_hud(True)
game.set_episode_timeout(0)
game.set_seed({seed})
game.init()
game.send_game_command("god")
game.send_game_command("turbo 20")  # At full speed, random play spends its time with its nose against a wall.
game.advance_action()
print("ready", flush=True)
try:
    while True:
        game.advance_action()
finally:
    game.close()
"""


def random_play(seconds, seed):
    """Yields (seconds from the start, control, value): 1 or 0 for a key or a button, and (dx, dy) for the mouse."""
    rng, held, speed, aim = random.Random(seed), set(), 0, 0
    for tick in range(round(seconds * MOVES_A_SECOND)):
        now = tick / MOVES_A_SECOND
        if rng.random() < 5 / MOVES_A_SECOND:
            aim = rng.choice([0, rng.uniform(-5, 5), rng.uniform(-5, 5)])
        speed += 0.3 * (aim - speed)
        if round(speed):
            yield now, "mouse", (round(speed), rng.choice([-1, 0, 0, 0, 1]))
        for key in (*KEYS, OTHER_KEY, "mouse_left"):
            # W is held for long enough that the keyboard repeats it, also while Shift goes down and up.
            changes_a_second = 1 if key == "w" else 4 if key in held else 0.4
            if rng.random() < changes_a_second / MOVES_A_SECOND:
                held ^= {key}
                yield now, key, int(key in held)
    yield from ((seconds, key, 0) for key in sorted(held))


def as_command(control, value):
    if control == "mouse":
        return "mousemove_relative -- {} {}".format(*value)
    if control == "mouse_left":
        return "mousedown 1" if value else "mouseup 1"
    return f"{'keydown' if value else 'keyup'} --delay 0 {control}"


@contextmanager
def running(*command, **options):
    """Runs a program until the block ends, and then stops it as Ctrl+C would."""
    # A shell's background job ignores Ctrl+C, and its programs would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(30)
            finally:
                process.kill()


def wait_for(pattern, output):
    seen = ""
    for line in output:
        if found := re.search(pattern, line):
            return found
        seen += line
    raise RuntimeError(f"A program ended before it printed {pattern!r}:\n{seen}")


@contextmanager
def x_server(size):
    """Runs an X server of our own until the block ends, and yields its value for DISPLAY."""
    # With -displayfd, the server takes a display number that is free.
    with running("Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", f"{size}x24") as server:
        yield ":" + wait_for(r"\d+", server.stdout)[0]


def capture(folder, seconds, seed=0, fps=30, warps=True):
    """Fills `<folder>/<logger>/captures`, and returns the truth, which it also saves outside those folders.

    The truth has the wall clock's time at the video's first frame, (time, control, value) for all the play that was
    sent, and the time at which the player then paused the log to type a password.
    With `warps`, the game keeps putting the pointer back at its centre. Without, it stops at the window's edge.
    """
    captures = {name: folder / name / "captures" for name in LOGGERS}
    for each in captures.values():
        each.mkdir(parents=True)
    bindings = "".join(f"{key}={action}\n" for key, action in (KEYS | {"mouse1": "+attack"}).items())
    (folder / "_vizdoom.ini").write_text(f"[Doom.Bindings]\n{bindings}", encoding="utf-8")

    with ExitStack() as programs:
        display = programs.enter_context(x_server("320x240"))
        desktop = {"DISPLAY": display, "SDL_VIDEODRIVER": "x11", "SDL_MOUSE_RELATIVE_MODE_WARP": str(int(warps))}

        def start(*command, **options):
            return programs.enter_context(running(*command, cwd=folder, env=os.environ | desktop, **options))

        game = start(sys.executable, "-c", GAME.format(seed=seed), stderr=subprocess.STDOUT)
        loggers = [start(sys.executable, LOGGER, captures[name], *options) for name, options in LOGGERS.items()]
        wait_for("ready", game.stdout)
        for logger in loggers:
            wait_for("Logging", logger.stdout)
        xdotool = start("xdotool", "-")
        print("search --sync --name vizdoom windowfocus --sync getmouselocation", file=xdotool.stdin, flush=True)
        wait_for("x:", xdotool.stdout)

        # The player is already playing when the video begins, so the log's first event says nothing about it.
        video_is_due, recorder, sent = random.Random(seed).uniform(1, 3), None, []
        began = time.time() + 0.5
        for due, control, value in random_play(seconds, seed):
            time.sleep(max(0, began + due - time.time()))
            sent.append((time.time(), control, value))
            print(as_command(control, value), file=xdotool.stdin, flush=True)
            if due >= video_is_due and not recorder:
                video = captures["raw"] / time.strftime("%Y-%m-%d %H-%M-%S.mkv")
                grab = f"-nostats -f x11grab -draw_mouse 0 -framerate {fps} -probesize 32 -i {display}"
                encode = "-c:v libx264 -preset ultrafast -threads 1 -pix_fmt yuv420p"
                recorder = start("ffmpeg", *grab.split(), *encode.split(), video, stderr=subprocess.STDOUT)
        paused = time.time()
        print("key F8 type --delay 100 password\ngetmouselocation", file=xdotool.stdin, flush=True)
        wait_for("x:", xdotool.stdout)
        # x11grab stamps frames by the wall clock. ffmpeg prints the first stamp, and counts the file's times from zero.
        video_start = float(wait_for(r"start: ([\d.]+)", recorder.stdout)[1])

    shutil.copy(video, captures["positions"])
    truth = {"video_start": video_start, "sent": sent, "paused": paused}
    (folder / "truth.json").write_text(json.dumps(truth), encoding="utf-8")
    return truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fps", type=int, default=30)
    parser.add_argument("--warps", action=argparse.BooleanOptionalAction, default=True)
    print("The video starts at", capture(**vars(parser.parse_args()))["video_start"])
