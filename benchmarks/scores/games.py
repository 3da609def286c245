"""Games with a scripted expert each. An expert may read the game's memory, but only what a player sees is recorded."""

import contextlib
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import ale_py
import gymnasium
import numpy as np
from ale_py import roms

from benchmarks import doom_play
from playmill.tables.columns import Array


class Game(ABC):
    most_steps = 400
    rest: Array = np.array(0)
    """The action that means no input."""

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def seen(self) -> Array: ...

    @abstractmethod
    def expert(self) -> Array: ...

    @abstractmethod
    def any_action(self, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def step(self, action: Array) -> tuple[float, bool]:
        """Acts, and returns the reward and whether the episode is over."""

    def nearest_action(self, controls: Array) -> Array:
        """Returns the action to take for a network's continuous output."""
        return controls

    def close(self) -> None:  # noqa: B027  Only Doom has a process to end.
        pass


class Classic(Game):
    def __init__(self, name: str, expert: Callable[[Array], object], rest: object = 0) -> None:
        self._game, self._expert, self.rest = gymnasium.make(name), expert, np.array(rest)

    def reset(self, seed: int) -> None:
        self._state, _ = self._game.reset(seed=seed)

    def seen(self) -> Array:
        return np.asarray(self._state)

    def expert(self) -> Array:
        return np.array(self._expert(self._state), self.rest.dtype)

    def any_action(self, rng: np.random.Generator) -> Array:
        space = self._game.action_space
        if isinstance(space, gymnasium.spaces.Box):
            return np.asarray(rng.uniform(space.low, space.high))
        assert isinstance(space, gymnasium.spaces.Discrete)
        return np.array(rng.integers(space.n))

    def step(self, action: Array) -> tuple[float, bool]:
        self._state, reward, terminated, truncated, _ = self._game.step(action if action.ndim else int(action))
        return float(reward), terminated or truncated


class Atari(Game):
    def __init__(self, name: str, expert: Callable[[Array], str]) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._console, self._expert = ale_py.ALEInterface(), expert
        self._console.setInt("frame_skip", 3)
        self._console.setFloat("repeat_action_probability", 0)
        self._console.loadROM(str(roms.get_rom_path(name)))
        self._buttons = self._console.getMinimalActionSet()

    def reset(self, seed: int) -> None:
        """Starts after some random keys, since the console would otherwise play the same game each time."""
        self._console.reset_game()
        rng = np.random.default_rng(seed)
        for _ in range(rng.integers(10, 40)):
            self.step(self.any_action(rng))

    def seen(self) -> Array:
        return np.asarray(self._console.getScreenRGB()[::2, ::2])

    def expert(self) -> Array:
        return np.array([each.name for each in self._buttons].index(self._expert(self._console.getRAM().astype(int))))

    def any_action(self, rng: np.random.Generator) -> Array:
        return np.array(rng.integers(len(self._buttons)))

    def step(self, action: Array) -> tuple[float, bool]:
        return self._console.act(self._buttons[int(action)]), self._console.game_over()


class Doom(Game):
    rest = np.zeros(len(doom_play.BUTTONS), np.float32)

    def __init__(self, scenario: str, most_steps: int) -> None:
        self._scratch = tempfile.TemporaryDirectory()  # The game writes its settings into the working folder.
        with contextlib.chdir(self._scratch.name):
            self._game = doom_play.start(scenario, 0)
        self._shoots, self.most_steps = not scenario.startswith("health"), most_steps

    def reset(self, seed: int) -> None:
        self._game.set_seed(seed)
        self._game.new_episode()

    def seen(self) -> Array:
        return np.array(self._game.get_state().screen_buffer[::2, ::2])

    def expert(self) -> Array:
        return doom_play.scripted(self._game.get_state(), shoots=self._shoots)

    def any_action(self, rng: np.random.Generator) -> Array:
        return np.append(rng.integers(2, size=len(self.rest) - 1), rng.uniform(-6, 6)).astype(np.float32)

    def step(self, action: Array) -> tuple[float, bool]:
        return self._game.make_action(action.tolist(), doom_play.TICS), self._game.is_episode_finished()

    def nearest_action(self, controls: Array) -> Array:
        return np.append(controls[:-1] > 1 / 2, controls[-1]).astype(np.float32)

    def close(self) -> None:
        self._game.close()
        self._scratch.cleanup()


def _balance(state: Array) -> bool:
    return bool(state @ [0.1, 0.5, 6, 1.5] > 0)


def _swing_up(state: Array) -> list[float]:
    cosine, sine, speed = state
    if cosine > 0.85:
        return [np.clip(-10 * np.arctan2(sine, cosine) - 2 * speed, -2, 2)]
    return [np.clip(-speed * (speed**2 / 30 + cosine - 1) * 4, -2, 2)]


def _rock(state: Array) -> int:
    return 2 if state[1] > 0 else 0


def _pong(ram: Array) -> str:
    below = (ram[54] or 115) - ram[51] - 6
    return "LEFT" if below > 7 else "RIGHT" if below < -7 else "NOOP"


def _pump(state: Array) -> int:
    return 2 if state[5] > 0 else 0


def _breakout(ram: Array) -> str:
    right = ram[99] - ram[72] - 7
    return "FIRE" if not ram[101] else "RIGHT" if right > 6 else "LEFT" if right < -6 else "NOOP"


def _push(state: Array) -> list[float]:
    return [np.tanh(200 * state[1] - 0.3)]


def _boxing(ram: Array) -> str:
    """Keeps close, with a glove in line with the other's head, and punches whenever the arms are back."""
    right, below = ram[33] - ram[32], ram[35] - ram[34]
    right, below = right - (14 if right > 0 else -14), below - (8 if below > 0 else -8)
    vertical = "DOWN" if below > 2 else "UP" if below < -2 else ""
    horizontal = "RIGHT" if right > 2 else "LEFT" if right < -2 else ""
    punch = "FIRE" if max(abs(right), abs(below)) < 20 and not (ram[55] or ram[57]) else ""
    return vertical + horizontal + punch or "NOOP"


TUNED_ON: dict[str, Callable[[], Game]] = {
    "CartPole": partial(Classic, "CartPole-v1", _balance),
    "Pendulum": partial(Classic, "Pendulum-v1", _swing_up, [0.0]),
    "MountainCar": partial(Classic, "MountainCar-v0", _rock, 1),
    "Pong": partial(Atari, "pong", _pong),
    "defend_the_center": partial(Doom, "defend_the_center", 300),
    "Acrobot": partial(Classic, "Acrobot-v1", _pump, 1),
    "Breakout": partial(Atari, "breakout", _breakout),
    "health_gathering": partial(Doom, "health_gathering", 500),
}
HELD_OUT: dict[str, Callable[[], Game]] = {
    "MountainCarContinuous": partial(Classic, "MountainCarContinuous-v0", _push, [0.0]),
    "Boxing": partial(Atari, "boxing", _boxing),
    "defend_the_line": partial(Doom, "defend_the_line", 400),
}
"""Games that were first played after the method was final. One that leads to a change moves to `TUNED_ON`."""
