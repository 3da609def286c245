"""Shuffled epochs of the standard work, beside the peers and a bare copy of the same bytes."""

import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import playmill
from benchmarks import bench as tools
from benchmarks import workloads
from benchmarks.building import LINKED
from benchmarks.measure import measure
from playmill.config.settings import usable_cores

BATCH = 32
PEERS = ("webdataset", "litdata")
ALL_TRAIN = {"split.dev": 0, "split.test": 0}


def run(bench: tools.Bench) -> None:
    captures, store = workloads.driving(bench.folder / "standard"), bench.fresh("out")
    versions = {}
    for storage, settings in ({"normalized": {}} | LINKED).items():
        measure(tools.playmill("run", captures, store, **settings, **ALL_TRAIN))
        versions[storage] = playmill.open_dataset(store).path
    rates: dict[str, list[float]] = defaultdict(list)
    for storage, version in versions.items():
        tools.evict(store)
        rates[f"epoch, {storage}, cold"].append(_epoch(playmill.open_dataset(version), 0))

    tools.warm(store)
    datasets, copy = (
        {name: playmill.open_dataset(path) for name, path in versions.items()},
        _Copy(versions["normalized"]),
    )
    for epoch in range(tools.ROUNDS):
        rates["bare copy"].append(copy.epoch())
        for storage, data in datasets.items():
            rates[f"epoch, {storage}"].append(_epoch(data, epoch))
    del datasets, copy
    bench.fresh("out")
    for peer in PEERS:
        rates[f"epoch, {peer}"] = _peer_epochs(bench, peer, captures)

    rate = {name: bench.tell(name, values, "samples/s") for name, values in rates.items()}
    for storage in ("normalized", "raw"):
        ours = rate[f"epoch, {storage}"]
        bench.target(f"{storage} / fastest peer", ours / max(rate[f"epoch, {peer}"] for peer in PEERS), least=5)
        bench.target(f"{storage} / bare copy", ours / rate["bare copy"], least=0.6)


def _epoch(data: playmill.Dataset, epoch: int) -> float:
    started = time.perf_counter()
    return sum(len(batch["frames"]) for batch in data.batches(BATCH, epoch=epoch)) / (time.perf_counter() - started)


def _peer_epochs(bench: tools.Bench, peer: str, captures: Path) -> list[float]:
    """With the better of no worker process and one for each core."""
    folder = bench.folder / peer
    if not folder.exists():
        measure(bench.peer("write", peer, captures, folder))
    tools.warm(folder)

    def epoch(workers: int) -> float:
        command = list(map(str, bench.peer("read", peer, workers, folder)))
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])

    first, workers = max((epoch(workers), workers) for workers in (0, usable_cores()))
    rates = [first, *(epoch(workers) for _ in range(tools.ROUNDS - 1))]
    bench.fresh(peer)
    return rates


class _Copy:
    """Every core copies samples from maps that are already faulted in, into a batch that it keeps."""

    def __init__(self, version: Path) -> None:
        size = playmill.open_dataset(version)[0]["frames"].nbytes
        maps = [np.memmap(path, np.uint8, "r") for path in version.glob("shards/*")]
        self._samples = [sample for each in maps for sample in np.asarray(each[len(each) % size :]).reshape(-1, size)]
        self._batches = np.ones((usable_cores(), BATCH, size), np.uint8)
        self.epoch()

    def epoch(self) -> float:
        shares = np.array_split(np.random.default_rng(0).permutation(len(self._samples)), len(self._batches))
        started = time.perf_counter()
        with ThreadPoolExecutor(len(shares)) as pool:
            list(pool.map(self._copy, shares, self._batches))
        return len(self._samples) / (time.perf_counter() - started)

    def _copy(self, share: np.ndarray, batch: np.ndarray) -> None:
        for turn, sample in enumerate(share):
            batch[turn % BATCH] = self._samples[sample]
