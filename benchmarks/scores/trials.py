"""Records players of each game three times over, scores them, and trains on the better half of them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bench import ROUNDS, Bench
from benchmarks.scores import games, players
from benchmarks.scores.ranking import auc, scored_episodes

_WANTED_AUC = 0.9


def held_out(bench: Bench) -> None:
    for name, make in games.HELD_OUT.items():
        _trial(bench, name, make)


def tuned_on(bench: Bench) -> None:
    for name, make in games.TUNED_ON.items():
        _trial(bench, name, make)


def _trial(bench: Bench, name: str, make: Callable[[], games.Game]) -> None:
    figures: defaultdict[str, list[float]] = defaultdict(list)
    with closing(make()) as game:
        for seed in range(ROUNDS):
            captures = (folder := bench.fresh("scores")) / "captures"
            returns = players.record(game, captures, seed)
            episodes = scored_episodes(folder)
            figures["AUC"].append(auc(episodes, "noisy", "random"))
            figures["AUC against noisy"].append(auc(episodes, "noisy"))
            for kind in ("skilled", "noisy", "random"):
                figures[f"{kind} score"].append(episodes.score[episodes.player == kind].mean())
                figures[f"{kind} return"].append(float(np.mean(returns[kind])))
            figures["best constant score"].append(episodes.score[episodes.player.isin(["idle", "constant"])].max())
            for part, value in _clones(game, episodes[episodes.split == "train"], captures, seed).items():
                figures[f"trained on {part}"].append(value)
    bench.fresh("scores")
    for figure, values in figures.items():
        bench.tell(f"{name}: {figure}", list(map(float, values)), "", f" with a mean of {np.mean(values):.3f}")
    bench.target(f"{name}, AUC", float(np.mean(figures["AUC"])), least=_WANTED_AUC)
    for other in ("all", "a random half"):
        lead = np.mean(figures["trained on the better half"]) - np.mean(figures[f"trained on {other}"])
        bench.target(f"{name}, the better half's lead over {other}", float(lead), least=1e-9)


def _clones(game: games.Game, train: pd.DataFrame, captures: Path, seed: int) -> dict[str, float]:
    """Returns the mean return of a player that is trained on each part of the train split."""
    from benchmarks.scores.cloning import return_of_clone  # The other sections need no PyTorch.

    half = len(train) // 2
    parts = {
        "the better half": train.nlargest(half, "score"),
        "all": train,
        "a random half": train.sample(half, random_state=seed),
    }
    return {name: return_of_clone(game, [captures / at for at in part.recording], seed) for name, part in parts.items()}
