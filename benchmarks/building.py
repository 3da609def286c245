"""Builds of the standard work, beside the baseline, the floor and the peers."""

import sys
from collections import defaultdict

from benchmarks import workloads
from benchmarks.bench import ROUNDS, Bench, evict, module, playmill, warm
from benchmarks.measure import Measurement, measure

PEERS = ("webdataset", "datasets", "litdata")


def run(bench: Bench) -> None:
    captures = workloads.driving(bench.folder / "standard")
    runs: dict[str, list[Measurement]] = defaultdict(list)
    measure(playmill("run", workloads.driving(bench.folder / "tiny", 1, 1, 30, 10), bench.fresh("out")))  # Compiles.
    for _ in range(ROUNDS):
        warm(captures)
        runs["floor"].append(measure(module("floor", captures, bench.fresh("out"))))
        runs["first build, raw"].append(measure(playmill("run", captures, bench.fresh("out"), storage="raw")))
        store = bench.fresh("out")
        runs["first build"].append(measure(playmill("run", captures, store)))
        runs["nothing new"].append(measure(playmill("run", captures, store)))
        runs["status"].append(measure(playmill("status", captures, store)))
        runs["--help"].append(measure([sys.executable, "-m", "playmill_cli", "--help"]))
        runs["rebuild, another seed"].append(measure(playmill("run", captures, store, seed=1)))
        for peer in PEERS:
            runs[peer].append(measure(bench.peer("write", peer, captures, bench.fresh(peer))))
            if peer == "datasets":  # The others are read later.
                bench.fresh(peer)
    evict(captures)
    runs["first build, cold"].append(measure(playmill("run", captures, bench.fresh("out"))))
    warm(captures)
    runs["baseline"].append(measure(module("baseline", captures, bench.fresh("out"))))
    bench.fresh("out")

    seconds = {name: bench.tell_runs(name, measured) for name, measured in runs.items()}
    ours, raw, baseline = seconds["first build"], seconds["first build, raw"], seconds["baseline"]
    fastest_peer = min(seconds[peer] for peer in PEERS)
    bench.target("first build / floor", ours / seconds["floor"], most=1.5)
    bench.target("baseline / first build", baseline / ours, least=7)
    bench.target("fastest peer / first build", fastest_peer / ours, least=1.6)
    bench.target("baseline / raw", baseline / raw, least=12)
    bench.target("fastest peer / raw", fastest_peer / raw, least=3)
    bench.target("baseline / rebuild", baseline / seconds["rebuild, another seed"], least=10)
    bench.target("memory, MB", bench.results["first build: MB"], most=700)
    bench.target("--help, s", seconds["--help"], most=0.4)
    bench.target("status, s", seconds["status"], most=1.5)
