"""Times each command and each public Python call once, on a small and a large dataset.

As a command, it is the process that makes the Python calls.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

import playmill
from benchmarks import bench as tools
from benchmarks import workloads
from benchmarks.measure import measure

Result = TypeVar("Result")
_SIZES = {"small": ("Tutankham", 4, 500), "large": ("Zaxxon", 100, 2000)}
"""A game, a number of recordings, and the steps in each."""


def run(bench: tools.Bench) -> None:
    bench.tell("import playmill", [measure([sys.executable, "-c", "import playmill"]).seconds], "s")
    bench.tell("--help", [measure([sys.executable, "-m", "playmill_cli", "--help"]).seconds], "s")
    for size, (game, files, steps) in _SIZES.items():
        captures, folder = workloads.small_atari(bench.folder / game, game, files, steps), bench.fresh("out")
        for name, command in _commands(captures, folder):
            bench.tell_runs(f"{size}: {name}", [measure(command)])
        calls = json.loads(subprocess.check_output(list(map(str, tools.module("interfaces", captures, folder)))))
        for name, seconds in calls.items():
            bench.tell(f"{size}: {name}", [1000 * seconds], "ms")
    bench.fresh("out")


def _commands(captures: Path, folder: Path) -> Iterator[tuple[str, tools.Command]]:
    def command(name: str, *arguments: object) -> tools.Command:
        return [*tools.playmill(name, captures, folder / "store", storage="video"), *arguments]

    yield "init", command("init", folder)
    yield "inspect", command("inspect", min(captures.glob("*.npz")))
    yield "run", command("run")
    yield "run, nothing new", command("run")
    yield "status", command("status")
    yield "tag", command("tag", "first")
    yield "gc", command("gc")  # It clears caches, so it comes before a run that would make new ones anyway.
    yield "run, another seed", command("run", "--set=seed=1")
    yield "diff", command("diff", "first")
    yield "trace", command("trace", playmill.open_dataset(folder / "store").labels.sample_id.iloc[0])
    yield "report", command("report", "--out", folder / "report.html")
    yield "verify", command("verify")
    yield "push", command("push", (folder / "pushed").as_uri(), "--version=first")
    for layout, *rate in (("lerobot", "--fps=60"), ("minari",), ("webdataset",)):
        out = folder / "exports" / f"{layout}-v0"
        yield f"export {layout}, dev", command("export", layout, out, "--split=dev", "--version=first", *rate)


def _time_calls(captures: Path, folder: Path) -> dict[str, float]:
    """Returns the seconds of each call, in one process and in this order. A first call pays for its imports."""
    seconds, store = {}, folder / "store"

    def timed(name: str, call: Callable[[], Result]) -> Result:
        started, result = time.perf_counter(), call()
        seconds[name] = time.perf_counter() - started
        return result

    data = timed("open_dataset", lambda: playmill.open_dataset(store))
    timed("open_dataset, split=all", lambda: playmill.open_dataset(store, "all"))
    labels, episodes = timed("labels", lambda: data.labels), timed("episodes", lambda: data.episodes)
    timed("the first batch", lambda: next(data.batches(64)))
    timed("data[i]", lambda: data[len(data) // 2])
    timed("subset", lambda: data.subset(labels.label == 1))
    timed("episode", lambda: data.episode(episodes.episode_id.iloc[0]))
    timed("show", lambda: data.show(0))
    timed("similar, first", lambda: data.similar(labels.sample_id.iloc[0]))
    timed("similar, again", lambda: data.similar(labels.sample_id.iloc[1]))
    timed("mix and its first batch", lambda: next(playmill.mix({"a": (data, 1), "b": (data, 2)}).batches(64)))
    dev = playmill.open_dataset(store, "dev")
    timed("evaluate, dev", lambda: playmill.evaluate(lambda batch: np.zeros(len(batch["label"]), int), dev))
    frames = np.load(min(captures.glob("*.npz")))["observations"][:500]
    live = timed("Preprocessor.from_dataset", lambda: playmill.Preprocessor.from_dataset(store))
    timed("500 of push", lambda: [live.push(frame) for frame in frames])
    with playmill.Recorder(folder / "recorded") as recorder:
        timed("500 of Recorder.add", lambda: [recorder.add(frame, 0) for frame in frames])
    settings = {"storage": "video", "seed": 1, "edits": store / "edits.toml"}
    timed("build, nothing new", lambda: playmill.build(captures, store, **settings))
    return seconds


if __name__ == "__main__":
    print(json.dumps(_time_calls(*map(Path, sys.argv[1:]))))
