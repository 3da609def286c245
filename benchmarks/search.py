"""Search: its speed among a million steps, and how alike its results are. Also what a mix of datasets costs."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import playmill
from benchmarks import bench as tools
from benchmarks import doom_play, hundred_hours, screen

_STEPS, _HOURS = 1_000_000, 18
_QUERIES = 20
_ATARI, _DOOM = ("seaquest", "boxing", "qbert"), ("my_way_home", "deadly_corridor")
_EPISODES, _EPISODE_STEPS = 8, 250
_COLUMN = """import numpy as np

def embed(batch):
    return np.tanh(batch["obs"] @ np.random.default_rng(0).normal(size=(32, 384)).astype(np.float32))
"""


def among_pictures(bench: tools.Bench) -> None:
    os.environ["PLAYMILL_CACHE"] = str(bench.fresh("cache"))
    store = hundred_hours._made_store(bench, _HOURS)
    data = playmill.open_dataset(store)
    describing = _cpu_seconds(data.similar, data[0]["sample_id"])
    bench.tell("describing video", [len(data) / describing], "frames/CPU s", f", {describing:.0f} s in all")
    del data  # The next search starts from the cache on disk.
    _time_searches(bench, "pictures", store, None)


def among_vectors(bench: tools.Bench) -> None:
    (captures := bench.fresh("states") / "train").mkdir(parents=True)
    for number in range(100):
        random, steps = np.random.default_rng(number), _STEPS // 100
        states = np.sin(random.normal(0, 0.05, (steps, 32)).cumsum(axis=0)).astype(np.float32)
        ends = np.arange(steps) % 1000 == 999
        np.savez(captures / f"{number}.npz", observations=states, actions=random.integers(4, size=steps), dones=ends)
    (file := bench.folder / "embedding.py").write_text(_COLUMN, encoding="utf-8")
    store = _built(captures.parent, bench.fresh("states-store"), **{"columns.embedding": f"{file}:embed"})
    _time_searches(bench, "states of 32", store, None)
    _time_searches(bench, "a column of 384", store, "embedding")


def _time_searches(bench: tools.Bench, name: str, store: Path, by: str | None) -> None:
    data = playmill.open_dataset(store)
    first, *later = (_cpu_seconds(data.similar, each, by=by) for each in data._ids[: _QUERIES + 1])
    bench.tell(f"{name}, a process's first search", [first], "CPU s", f" among {len(data):,} steps")
    bench.tell(f"{name}, later searches", later, "CPU s")
    bench.target(f"{name}, slowest later search, s", max(later), most=1)


def likeness(bench: tools.Bench) -> None:
    """Ranks each result among all the candidates, by a state of the game that the search did not see."""
    os.environ["PLAYMILL_CACHE"] = str(bench.fresh("cache"))
    for game in (*_ATARI, *_DOOM):
        (captures := bench.fresh("likeness") / "train").mkdir(parents=True)
        episodes = [(_atari if game in _ATARI else _doom)(game, seed) for seed in range(_EPISODES)]
        for number, (frames, actions, _) in enumerate(episodes):
            np.savez(captures / f"{number}.npz", observations=frames, actions=actions)
        data = playmill.open_dataset(_built(captures.parent, bench.fresh("likeness-store"), storage="raw"))
        numbers = np.array([int(Path(each).stem) for each in data.labels.recording])
        states = np.array([episodes[each][2][row] for each, row in zip(numbers, data.labels["index"], strict=True)])
        states = states / np.maximum(states.std(axis=0), 1e-9)
        shares = []
        for position in range(200):
            apart = np.linalg.norm(states - states[position], axis=1)
            (found,) = data.similar(data.labels.sample_id[position], 1).index
            shares.append(100 * np.mean(apart[numbers != numbers[position]] < apart[found]))
        bench.tell(f"{game}: nearer steps", [np.median(shares)], "%", f", mean {np.mean(shares):.1f}")


def _atari(game: str, seed: int) -> tuple[np.ndarray, ...]:
    """Plays at random. The state is the console's memory."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console, random, steps = ale_py.ALEInterface(), np.random.default_rng(seed), []
    console.setInt("random_seed", seed)
    console.setInt("frame_skip", 6)
    console.loadROM(ale_py.roms.get_rom_path(game))
    buttons = console.getMinimalActionSet()
    for action in random.integers(len(buttons), size=_EPISODE_STEPS):
        if not console.game_over():
            steps.append((console.getScreenRGB(), action, console.getRAM().astype(float)))
            console.act(buttons[action])
    return tuple(map(np.array, zip(*steps, strict=True)))


def _doom(scenario: str, seed: int) -> tuple[np.ndarray, ...]:
    """Walks and turns at random. The state is the player's place and heading."""
    game, random, steps = doom_play.start(scenario, seed), np.random.default_rng(seed), []
    for action in random.integers(3, size=_EPISODE_STEPS):
        if game.is_episode_finished():
            game.new_episode()
        state = game.get_state()
        x, y, angle = state.game_variables[2:]
        steps.append((state.screen_buffer.copy(), action, [x, y, np.cos(np.radians(angle)), np.sin(np.radians(angle))]))
        game.make_action([0, 1, 0, 0, 6 * (int(action) - 1)], 4)
    game.close()
    return tuple(map(np.array, zip(*steps, strict=True)))


def mixing(bench: tools.Bench) -> None:
    data = playmill.open_dataset(hundred_hours._made_store(bench, _HOURS))
    is_first_half = data.labels.recording < sorted(set(data.labels.recording))[data.labels.recording.nunique() // 2]
    both = playmill.mix({"one": (data.subset(is_first_half), 3), "other": (data.subset(~is_first_half), 1)})
    for name, source in {"one dataset": data, "a mix of two": both}.items():
        rates = []
        for epoch in range(tools.ROUNDS):
            batches = source.batches(screen.BATCH, epoch=epoch, buffer_mb=256)
            count = 24_576 // screen.BATCH  # Every lane then reads whole clips.
            rates.append(count * screen.BATCH / _cpu_seconds(_read, batches, count))
        bench.tell(f"frames from video, {name}", rates, "samples/CPU s")


def _read(batches: object, count: int) -> None:
    for _ in range(count):
        next(batches)


def _built(captures: Path, store: Path, **settings: object) -> Path:
    command = tools.playmill("run", captures, store, **{"watch.settle_seconds": 0} | settings)
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return store


def _cpu_seconds(function: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.process_time()
    function(*arguments, **options)
    return time.process_time() - started
