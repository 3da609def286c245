"""Finds a clock for a Gymnasium game's own time. `render_fps` comes last, since it is often not the rate of steps."""

from collections.abc import Callable
from numbers import Real
from typing import Any

_ATARI_FRAMES_A_SECOND = 60
# The wrappers that take several of the game's steps for one of their own, and the attribute that says how many.
_REPEATS = {"RepeatAction": "num_repeats", "MaxAndSkipObservation": "_skip"}

Clock = Callable[[int], float]
"""Takes the number of steps in the episode so far, and returns the game's time in seconds, from any origin."""


def clock_of(env: Any, fps: float | None) -> Clock | None:
    """Makes a clock from `fps`, else the emulator's clock, else a step's length. Returns None if there is none."""
    game = env.unwrapped
    if fps:
        return lambda steps: steps / fps
    if hasattr(game, "ale"):
        return lambda _: game.ale.getFrameNumber() / _ATARI_FRAMES_A_SECOND
    if hasattr(getattr(game, "game", None), "get_ticrate"):  # ViZDoom
        return lambda _: game.game.get_episode_time() / game.game.get_ticrate()
    repeats = _repeats_under(env)
    if isinstance(seconds := getattr(game, "dt", None), Real) and float(seconds) > 0:
        return lambda steps: steps * repeats * float(seconds)
    if rate := env.metadata.get("render_fps"):
        return lambda steps: steps * repeats / rate
    return None


def _repeats_under(env: Any) -> int:
    """Counts the game's steps in one step of `env`."""
    if env is env.unwrapped:
        return 1
    return int(getattr(env, _REPEATS.get(type(env).__name__, ""), 1)) * _repeats_under(env.env)
