"""The Doom work beside LeRobot: building, the disk, and shuffled windows."""

import json
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import playmill
from benchmarks import bench as tools
from benchmarks import workloads
from benchmarks.measure import Measurement, measure
from playmill.config.settings import usable_cores

_BATCH = 32
_BUFFER_MB = 27  # A tenth of the distinct frames, once they are decoded from video.
_WINDOWS = {"frames": [-6, -4, -2, 0], "action": range(8)}
_AUGMENT = playmill.Augment(shift=4, brightness=0.2, contrast=0.2, saturation=0.2)
_COMMON = {"arrays.observations": json.dumps(["screen", "game_variables"]), "split.dev": 0, "split.test": 0}
_STORES = {
    "raw": {"storage": "raw", "dtype": "uint8"},
    "compact": {"storage": "compact", "dtype": "uint8"},
    "quality 75": {"storage": "compact", "compact.quality": 75, "dtype": "uint8"},
    "video": {"storage": "video", "video.quality": 60, "dtype": "uint8"},
    "84×84, augmented": {"storage": "compact", "recipe.resize": "[84,84]"},
}


def run(bench: tools.Bench) -> None:
    captures, theirs = workloads.doom(bench.folder / "doom"), bench.folder / "lerobot"
    stores = {name: bench.folder / f"doom-{number}" for number, name in enumerate(_STORES)}

    def build(name: str) -> Measurement:
        return measure(tools.playmill("run", captures, bench.fresh(stores[name].name), **_COMMON, **_STORES[name]))

    build("84×84, augmented")  # This compiles the kernels too.
    builds, their_builds = defaultdict(list), []
    for _ in range(tools.ROUNDS):
        for name in ("raw", "compact", "quality 75", "video"):
            builds[name].append(build(name))
        their_builds.append(_lerobot(bench, "build", captures, bench.fresh(theirs.name)))
    seconds = {name: bench.tell_runs(f"Doom build, {name}", runs) for name, runs in builds.items()}
    their_seconds = bench.tell("Doom build, LeRobot", their_builds, "s")

    datasets = {name: playmill.open_dataset(store, windows=_WINDOWS) for name, store in stores.items()}
    their_size = bench.tell("Doom on disk, LeRobot", [tools.megabytes(theirs)], "MB")
    sizes = {name: bench.tell(f"Doom version, {name}", [tools.megabytes(datasets[name].path)], "MB") for name in builds}
    whole = {name: bench.tell(f"Doom whole store, {name}", [tools.megabytes(stores[name])], "MB") for name in builds}
    bench.tell("PSNR, quality 75", [_psnr(stores["quality 75"], captures)], "dB")
    their_psnr = bench.tell("PSNR, LeRobot", [_lerobot(bench, "psnr", captures, theirs)], "dB")
    bench.target("PSNR, video", _psnr(stores["video"], captures), least=round(their_psnr, 1))
    bench.target("whole store, video / LeRobot's size", whole["video"] / their_size, most=1)

    ways = [f"{backend},{workers}" for backend in ("torchcodec", "pyav") for workers in (usable_cores(), 0)]
    best = max(ways, key=lambda way: _lerobot(bench, "read", way, theirs))
    rates = defaultdict(list)
    for epoch in range(tools.ROUNDS):
        rates["LeRobot"].append(_lerobot(bench, "read", best, theirs))
        for name, data in datasets.items():
            rates[name].append(_epoch(data, epoch, _AUGMENT if "augmented" in name else None))
    print(f"  LeRobot's best back end and workers: {best}")
    rate = {name: bench.tell(f"Doom reading, {name}", values, "samples/s") for name, values in rates.items()}

    for name, least in {"raw": 60, "compact": 15, "video": 20, "84×84, augmented": 10}.items():
        bench.target(f"reading, {name} / LeRobot", rate[name] / rate["LeRobot"], least=least)
    bench.target("building, LeRobot / compact", their_seconds / seconds["compact"], least=4)
    bench.target("lossless, MB", sizes["compact"], most=100)
    bench.target("quality 75 / LeRobot's size", sizes["quality 75"] / their_size, most=1.5)


def _lerobot(bench: tools.Bench, *arguments: object) -> float:
    command = [bench.lerobot_python, Path(__file__).with_name("peer_lerobot.py"), *arguments]
    return float(subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL).split()[-1])


def _epoch(data: playmill.Dataset, epoch: int, augment: playmill.Augment | None) -> float:
    """From the second batch on, as for LeRobot."""
    next(batches := data.batches(_BATCH, epoch=epoch, augment=augment, buffer_mb=_BUFFER_MB))
    started = time.perf_counter()
    return sum(len(batch["frames"]) for batch in batches) / (time.perf_counter() - started)


def _psnr(store: Path, captures: Path) -> float:
    """Over every step."""
    data, errors = playmill.open_dataset(store), []
    for recording, rows in data.labels.groupby("recording"):
        recorded = np.load(captures / recording)["screen"][rows["index"]].transpose(0, 3, 1, 2)
        errors += list(np.mean((data[rows.index]["frames"][:, 0] - recorded.astype(np.float32)) ** 2, axis=(1, 2, 3)))
    return float(10 * np.log10(255**2 / np.mean(errors)))
