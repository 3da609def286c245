"""The recordings that the benchmarks run on. Each folder is made once and kept."""

import contextlib
import datetime
import itertools
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from playmill_cli.sample_recordings import drive, save_recording


def driving(folder: Path, days: int = 2, files: int = 2, rows: int = 500, shrink: int = 1) -> Path:
    """The defaults are the standard work: 2,000 samples in 3 GB."""
    return _made(folder, partial(_record_day, files, rows, shrink), days)


def repeated(folder: Path, captures: Path, times: int) -> Path:
    """Copies that differ in their zip's comment, so that each is read. Drawing as many would take ten minutes."""
    for file, number in itertools.product(captures.rglob("*.npz"), range(times)):
        (day := folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(shutil.copyfile(file, day / f"{file.stem}-{number}.npz"), "a") as copy:
            copy.comment = str(number).encode()
    return folder


def doom(folder: Path) -> Path:
    """The Doom work: 20 episodes and 10,924 steps of two scenarios, in 94 MB."""
    return _made(folder, _play_doom, 4)


def screen(folder: Path) -> Path:
    """The screen work: five recordings of two minutes, as 720p60 video and a log of events, in 330 MB."""
    return _made(folder, _play_on_screen, 5)


def cartpole(folder: Path, steps: int) -> Path:
    """Noise in CartPole's shapes, in episodes as short as a poor player's."""
    return _made(folder, partial(_record_vectors, steps), 1)


def atari(folder: Path, frames: int) -> Path:
    """Pong, played at random in four files."""
    return _made(folder, partial(_play_atari, "Pong", frames // 4, 1), 4)


def small_atari(folder: Path, game: str, files: int, steps: int) -> Path:
    """Any Atari game, played at random for `steps` steps in each file, and kept at 70×54."""
    return _made(folder, partial(_play_atari, game, steps, 3), files)


def short_episode(folder: Path, number: int) -> None:
    """A file of 20 steps in CartPole's shapes, on one of ten days."""
    random, day = np.random.default_rng(number), folder / f"2020-04-{1 + number % 10:02}"
    day.mkdir(parents=True, exist_ok=True)
    seen = random.normal(size=(20, 4)).astype(np.float32)
    np.savez(day / f"{number}.npz", observations=seen, actions=random.integers(3, size=20), rewards=np.ones(20))


def _made(folder: Path, record: Callable[[Path, int], None], parts: int) -> Path:
    if not folder.exists():
        unfinished = folder.absolute().with_suffix(".unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(record, unfinished), range(parts)))
        unfinished.rename(folder)
    return folder


def _record_day(files: int, rows: int, shrink: int, folder: Path, number: int) -> None:
    day, played = datetime.date(2020, 4, 3) + datetime.timedelta(number), drive(number, shrink)
    for file in range(files):
        save_recording(folder / str(day) / f"training_data{file}.npz", list(itertools.islice(played, rows)))


def _record_vectors(steps: int, folder: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    np.savez_compressed(
        folder / "cartpole.npz",
        obs=random.normal(size=(steps, 4)).astype(np.float32),
        actions=random.integers(2, size=(steps, 1)),
        rewards=np.ones(steps),
        episode_starts=np.arange(steps) % 25 == 0,
    )


def _play_doom(folder: Path, number: int) -> None:
    from benchmarks.doom_play import record

    scenario = "defend_the_center" if number < 3 else "health_gathering"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # The game writes its settings there.
        record(folder / f"2026-12-{21 + min(number, 2)}" / scenario, scenario, seed=number + 1)


def _play_on_screen(folder: Path, number: int) -> None:
    from benchmarks.screen_play import record

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(folder / f"s{number + 1}", seed=number + 1)


def _play_atari(name: str, steps: int, shrink: int, folder: Path, seed: int) -> None:
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    game = gymnasium.make(f"ALE/{name}-v5", frameskip=1)
    frames, ends = np.empty((steps, 210, 160, 3), np.uint8), np.zeros(steps, bool)
    actions = np.random.default_rng(seed).integers(6, size=steps)
    seen, _ = game.reset(seed=seed)
    for step, action in enumerate(actions):
        frames[step] = seen
        seen, _, ends[step], _, _ = game.step(action)
        if ends[step]:
            seen, _ = game.reset()
    frames = frames[:, ::shrink, ::shrink]
    np.savez_compressed(folder / f"{name.lower()}{seed}.npz", observations=frames, actions=actions, terminals=ends)
