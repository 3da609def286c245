"""Whether lossy frames and the order of clips cost a model anything: the Doom example's player, trained each way."""

import contextlib
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import playmill
from benchmarks.bench import Bench

_EPISODES, _EPOCHS, _GAMES, _SEEDS = 60, 15, 50, 3
_STORES = {
    "exact": ["storage=raw"],
    "video": ["storage=video"],
    "jpeg": ["storage=compact", "compact.quality=75"],
}
_WAYS = {
    "exact frames": ("exact", {}),
    "video": ("video", {}),
    "video, buffer_mb=90": ("video", {"buffer_mb": 90}),
    "compact.quality=75": ("jpeg", {}),
}


def run(bench: Bench) -> None:
    folder = bench.folder / "fidelity"
    _prepare(folder)
    trials = list(itertools.product(_WAYS, range(_SEEDS)))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(_trial, itertools.repeat(folder), trials)
        returns = {}
        for way in _WAYS:
            returns[way], errors = zip(*itertools.islice(results, _SEEDS), strict=True)
            bench.tell(f"return, {way}", returns[way], "", f", mean {statistics.mean(returns[way]):.1f}")
            bench.tell(f"error of turning, {way}", errors, "degrees")
    exact = returns.pop("exact frames")
    for way, own in returns.items():
        noise = ((statistics.variance(exact) + statistics.variance(own)) / _SEEDS) ** 0.5
        bench.target(f"standard errors lost, {way}", (statistics.mean(exact) - statistics.mean(own)) / noise, most=2)


def _prepare(folder: Path) -> None:
    from examples import play_doom

    if not (folder / "playmill.toml").exists():
        (folder / "captures").mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(folder):  # The game writes its settings there.
            game = play_doom.start(seed=1)
            for number in range(_EPISODES):
                episode = play_doom.play(game, play_doom.scripted)
                np.savez_compressed(f"captures/{number}.npz", **episode, button_names=play_doom.BUTTONS)
            game.close()
        (folder / "playmill.toml").write_text(play_doom.SETTINGS, encoding="utf-8")
    for store, settings in _STORES.items():
        flags = [f"--set={each}" for each in settings]
        command = [sys.executable, "-m", "playmill_cli", "run", "--store", store, *flags]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)


def _trial(folder: Path, trial: tuple[str, int]) -> tuple[float, float]:
    """Returns a player's mean return in new games, and its error on the dev split's exact frames."""
    import torch
    from examples import play_doom

    torch.set_num_threads(1)
    (store, loading), seed = _WAYS[trial[0]], trial[1]
    data = playmill.open_dataset(folder / store, windows=play_doom.WINDOWS)
    model = play_doom.train(data, _EPOCHS, len(play_doom.BUTTONS), play_doom.loss_of, seed, workers=1, **loading)
    dev = playmill.open_dataset(folder / "exact", "dev", windows=play_doom.WINDOWS)
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        scores = playmill.evaluate(lambda batch: model(torch.from_numpy(batch["frames"])), dev).controls
        game = play_doom.start(seed=1000 + seed)
        mean_return = play_doom.mean_return(game, model, folder / store, _GAMES)
        game.close()
    return mean_return, scores["TURN_LEFT_RIGHT_DELTA"]["mae"]
