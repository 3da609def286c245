"""Records a Gymnasium environment as it is played."""

import os
from collections.abc import Callable, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from playmill.recording.recorder import Recorder

__all__ = ["RecordEpisodes"]

_ATARI_FRAMES_A_SECOND = 60
# The wrappers that take several of the game's steps for one of their own, and the attribute that says how many.
_REPEATS = {"RepeatAction": "num_repeats", "MaxAndSkipObservation": "_skip"}


class RecordEpisodes(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """A Gymnasium wrapper that records each episode's observations, actions and rewards as a file under `captures`.

    Args:
        env: The environment to record.
        captures: The folder of recordings.
        task: What the player is trying to do. By default, the environment's id.
        action_names: A name for each class or control. By default, the environment's `get_action_meanings()`.
        fps: Steps in a second of the game's time. By default the game's own clock or step length gives the times.

    Example:
        ```python
        with RecordEpisodes(gymnasium.make("CartPole-v1"), "captures") as env:
            env.reset()
            env.step(env.action_space.sample())
        ```
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        captures: str | os.PathLike[str],
        *,
        task: str | None = None,
        action_names: Sequence[str] = (),
        fps: float | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(
            self, captures=os.fspath(captures), task=task, action_names=action_names, fps=fps
        )
        gymnasium.Wrapper.__init__(self, env)
        task = (env.spec.id if env.spec else "") if task is None else task
        self._recorder = Recorder(captures, task=task, action_names=action_names or _meanings(env))
        self._clock = _clock_of(env, fps)
        self._seen: Any = None
        """The observation on which the next action will be taken, or None between episodes."""
        self._steps, self._started = 0, 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._end_episode(terminated=False)
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen = deepcopy(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        taken = _typed(action, self.action_space)
        if isinstance(self.action_space, spaces.Discrete):
            taken = taken - self.action_space.start
        time = None if self._seen is None else self._seconds_played()
        observation, reward, terminated, truncated, info = self.env.step(action)
        seen, self._seen = self._seen, deepcopy(observation)  # A game may draw each frame over the last.
        if seen is not None:  # Otherwise this step only reset the game, as `Autoreset` does after an episode.
            self._recorder.add(seen, taken, reward=float(reward), time=time)
            self._steps += 1
        if terminated or truncated:
            self._end_episode(terminated=terminated)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self._end_episode(terminated=False)
        finally:
            self._recorder.close()
            self.env.close()

    def _seconds_played(self) -> float | None:
        """Returns the game's time since the episode's first step, or None to leave the times to the wall clock."""
        if not self._clock:
            return None
        now = self._clock(self._steps)
        if not self._steps:
            self._started = now
        return now - self._started

    def _end_episode(self, *, terminated: bool) -> None:
        seen, self._seen = self._seen, None
        self._steps = 0
        self._recorder.end_episode(seen, terminated=terminated)


def _meanings(env: gymnasium.Env[Any, Any]) -> Sequence[str]:
    """Returns the game's names for its actions, unless a wrapper has changed the action space.

    Recorded classes count from 0, so a `Discrete` space that starts elsewhere gets its own numbers as names.
    """
    if isinstance(space := env.action_space, spaces.Discrete) and space.start:
        return [str(space.start + number) for number in range(space.n)]
    names: Sequence[str] = getattr(env.unwrapped, "get_action_meanings", tuple)()
    return names if env.action_space is env.unwrapped.action_space and len(set(names)) == len(names) else ()


def _typed(action: Any, space: spaces.Space[Any]) -> Any:
    """Copies an action in its space's type, so that `[0, 1]` for a `Box` is recorded as floats and not as buttons."""
    if isinstance(space, spaces.Dict):
        return {name: _typed(action[name], part) for name, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return {number: _typed(action[number], part) for number, part in enumerate(space.spaces)}
    if isinstance(space, spaces.MultiBinary):
        return np.array(action, bool)
    return np.array(action, np.float32 if isinstance(space, spaces.Box) else space.dtype)


def _clock_of(env: Any, fps: float | None) -> Callable[[int], float] | None:
    """Returns a function from the steps taken so far to the game's time in seconds, or None if the game has no time.

    `render_fps` is the last resort, since it is often not the rate of steps.
    """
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
    """Returns how many of the game's own steps one step of `env` takes, by multiplying its wrappers' frame skips."""
    if env is env.unwrapped:
        return 1
    return int(getattr(env, _REPEATS.get(type(env).__name__, ""), 1)) * _repeats_under(env.env)
