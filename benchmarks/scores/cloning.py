"""Trains a tiny player on some recorded episodes, and lets it play."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.scores.games import Game
from benchmarks.scores.players import play
from playmill.tables.columns import Array

_UPDATES, _BATCH, _HIDDEN = 1000, 128, 64
_GAMES_PLAYED = 10
_FIRST_TEST_SEED = 1 << 30  # Recordings have lower seeds.
_SHRINK = 3


def return_of_clone(game: Game, files: Sequence[Path], seed: int) -> float:
    """Returns the mean return of a network with one hidden layer, which takes its likeliest action or its mean one."""
    episodes = list(map(np.load, files))
    seen = torch.cat([_features(each["obs"]) for each in episodes])
    actions = torch.from_numpy(np.concatenate([each["actions"] for each in episodes]))
    mean, deviation = seen.mean(0), seen.std(0) + seen.std(0).mean() / 10
    is_label, seen = actions.ndim == 1, (seen - mean) / deviation
    unit = 1 if is_label else actions.float().std(0) + 1e-6
    targets = actions if is_label else actions.float() / unit

    torch.manual_seed(seed)
    outputs = int(actions.max()) + 1 if is_label else actions.shape[1]
    network = nn.Sequential(nn.Linear(seen.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs))
    optimizer, loss = torch.optim.Adam(network.parameters(), 3e-3), nn.CrossEntropyLoss() if is_label else nn.MSELoss()
    for rows in torch.randint(len(seen), (_UPDATES, _BATCH)):
        optimizer.zero_grad()
        loss(network(seen[rows]), targets[rows]).backward()
        optimizer.step()

    def act() -> Array:
        with torch.no_grad():
            output = network((_features(game.seen()[None]) - mean) / deviation)[0]
        return np.asarray(output.argmax().numpy()) if is_label else game.nearest_action((output * unit).numpy())

    seeds = _FIRST_TEST_SEED + _GAMES_PLAYED * seed + np.arange(_GAMES_PLAYED)
    return float(np.mean([play(game, act, each)[2] for each in seeds.tolist()]))


def _features(seen: Array) -> torch.Tensor:
    """Returns state vectors as they are, and pictures in grey at a third of their size."""
    values = torch.from_numpy(np.ascontiguousarray(seen)).float()
    return values if values.ndim == 2 else nn.functional.avg_pool2d(values.mean(3), _SHRINK).flatten(1)
