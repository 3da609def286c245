"""Plays games in which different episodes are hard to tell apart: each starts from the same state."""

import contextlib
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import ale_py
import gymnasium
import numpy as np
from ale_py import roms

from benchmarks import doom_play
from playmill.tables.columns import Array

ROWS = 200
_SHARED_OPENING = 60


class Episode(NamedTuple):
    seen: Array
    actions: Array


def _presses(choices: int, number: int) -> Array:
    """Returns an episode's actions, each held for some steps. Every other episode opens with the same ones."""
    rng = np.random.default_rng(number + 1)
    actions = np.repeat(rng.integers(choices, size=ROWS), rng.integers(2, 9, ROWS))[:ROWS]
    if number % 2:
        actions[:_SHARED_OPENING] = _presses(choices, 0)[:_SHARED_OPENING]
    return actions


def atari(name: str, count: int, *, as_memory: bool = False) -> list[Episode]:
    """Plays with no sticky actions, so that only the player's keys make two episodes differ."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setInt("random_seed", 0)
    console.setInt("frame_skip", 4)
    console.setFloat("repeat_action_probability", 0)
    console.loadROM(str(roms.get_rom_path(name)))
    buttons, start, episodes = console.getMinimalActionSet(), console.cloneState(include_rng=True), []
    for number in range(count):
        console.restoreState(start)
        seen, actions = [], _presses(len(buttons), number)
        for action in actions:
            console.act(buttons[action])
            seen.append(
                console.getRAM().astype(np.float32) if as_memory else console.getScreenRGB()[:208:2, ::2].copy()
            )
        episodes.append(Episode(np.stack(seen), actions))
    return episodes


def memory(name: str, count: int) -> list[Episode]:
    return atari(name.removesuffix("-ram"), count, as_memory=True)


def doom(name: str, count: int) -> list[Episode]:
    moves = np.array(
        [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0, 1, 0, 0, 3], [0] * 4 + [-4]]
    )
    episodes = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # The game writes its settings there.
        game = doom_play.start(name, 0)
        for number in range(count):
            game.set_seed(0)
            game.new_episode()
            seen, actions = [], _presses(len(moves), number)
            for action in actions:
                if game.is_episode_finished():
                    game.new_episode()
                seen.append(game.get_state().screen_buffer.copy())
                game.make_action(moves[action].tolist(), doom_play.TICS)
            episodes.append(Episode(np.stack(seen), actions))
        game.close()
    return episodes


def control(name: str, count: int) -> list[Episode]:
    """Plays one of Gymnasium's classic tasks. It goes on after a fall, so that every episode has the same length."""
    game, episodes = gymnasium.make(name).unwrapped, []
    is_discrete = isinstance(game.action_space, gymnasium.spaces.Discrete)
    for number in range(count):
        seen, actions = [game.reset(seed=0)[0]], _presses(game.action_space.n if is_discrete else 5, number)
        for action in actions[:-1]:
            after, _, is_over, _, _ = game.step(action if is_discrete else np.float32([action / 2 - 1]))
            seen.append(game.reset(seed=1000 * number + len(seen))[0] if is_over else after)
        episodes.append(Episode(np.stack(seen), actions))
    return episodes


Games = dict[Callable[[str, int], list[Episode]], str]
TUNED_ON: Games = {
    atari: "pong breakout freeway space_invaders ms_pacman enduro amidar gopher up_n_down",
    doom: "defend_the_center health_gathering",
    memory: "pong-ram",
    control: "CartPole-v1 MountainCar-v0",
}
HELD_OUT: Games = {
    atari: "asteroids berzerk centipede chopper_command wizard_of_wor star_gunner venture zaxxon",
    doom: "deadly_corridor predict_position",
    memory: "krull-ram",
    control: "MountainCarContinuous-v0",
}
"""Games first played after the method was final. A game that leads to a change moves to TUNED_ON."""
FILMED_TUNED_ON, FILMED_HELD_OUT = (
    "health_gathering freeway pong battle_zone",
    "deathmatch health_gathering_supreme robotank",
)
