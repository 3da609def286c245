"""Records skilled, noisy, random, idle and constant players of a game, with an NPZ file for each episode."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.scores.games import Game
from playmill.tables.columns import Array

EPISODES = {"skilled": 12, "noisy": 12, "random": 12, "idle": 2, "constant": 2}
_RANDOM_SHARE = {"skilled": 0.0, "noisy": 0.3, "random": 1.0}
_LONGEST_HOLD = 8


def record(game: Game, folder: Path, seed: int) -> dict[str, list[float]]:
    """Writes files named as `noisy-03.npz`, with no rewards. Returns the episodes' returns, by the kind of player."""
    folder.mkdir(parents=True)
    returns: dict[str, list[float]] = {kind: [] for kind in EPISODES}
    for place, (kind, count) in enumerate(EPISODES.items()):
        for number in range(count):
            rng = np.random.default_rng([seed, place, number])
            player = _actions(game, kind, rng, _LONGEST_HOLD if number % 2 else 1)
            seen, actions, total = play(game, player.__next__, int(rng.integers(1 << 30)))
            np.savez(folder / f"{kind}-{number:02}.npz", obs=seen, actions=actions)
            returns[kind].append(total)
    return returns


def play(game: Game, player: Callable[[], Array], seed: int) -> tuple[Array, Array, float]:
    """Plays one episode, and returns its observations, its actions and its return."""
    game.reset(seed)
    seen, actions, total = [], [], 0.0
    for _ in range(game.most_steps):
        seen.append(game.seen())
        actions.append(player())
        reward, is_over = game.step(actions[-1])
        total += reward
        if is_over:
            break
    return np.array(seen), np.array(actions), total


def _actions(game: Game, kind: str, rng: np.random.Generator, longest_hold: int) -> Iterator[Array]:
    """Yields a player's actions. A random action is held for up to `longest_hold` steps, as a person would hold it."""
    while kind not in _RANDOM_SHARE:
        action = game.rest if kind == "idle" else game.any_action(rng)
        if kind == "idle" or (action != game.rest).any():
            yield from itertools.repeat(action)
    while True:
        lapse = game.any_action(rng) if rng.random() < _RANDOM_SHARE[kind] else None
        for _ in range(rng.integers(longest_hold) + 1):
            yield game.expert() if lapse is None else lapse
