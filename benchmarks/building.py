"""Builds of the standard work, beside the baseline, the floor and the peers."""

import subprocess
import sys
from collections import defaultdict

from benchmarks import workloads
from benchmarks.bench import ONE_BLAS_THREAD, ROUNDS, Bench, Command, evict, megabytes, module, playmill, warm
from benchmarks.measure import Measurement, measure

PEERS = ("webdataset", "datasets", "litdata")
LINKED = {
    "raw": {"storage": "raw"},
    "compact": {"storage": "compact"},
    "quality 90": {"storage": "compact", "compact.quality": 90},
}


def compile_kernels(bench: Bench) -> None:
    measure(playmill("run", workloads.driving(bench.folder / "tiny", 1, 1, 30, 10), bench.fresh("out")))


def run(bench: Bench) -> None:
    captures = workloads.driving(bench.folder / "standard")
    runs: dict[str, list[Measurement]] = defaultdict(list)
    sizes = {"the recordings": megabytes(captures)}
    compile_kernels(bench)

    def time(name: str, command: Command) -> None:
        warm(captures)
        runs[name].append(measure(command))

    for round_number in range(ROUNDS):
        time("floor", module("floor", captures, bench.fresh("out")))
        for name, settings in LINKED.items():
            time(f"first build, {name}", playmill("run", captures, bench.fresh("out"), **settings))
            sizes[name] = megabytes(bench.folder / "out")
        store = bench.fresh("out")
        time("first build", playmill("run", captures, store))
        sizes["normalized"] = megabytes(store)
        runs["nothing new"].append(measure(playmill("run", captures, store)))
        runs["status"].append(measure(playmill("status", captures, store)))
        runs["--help"].append(measure([sys.executable, "-m", "playmill_cli", "--help"]))
        runs["rebuild, another seed"].append(measure(playmill("run", captures, store, seed=1)))
        runs["rebuild, another recipe"].append(measure(playmill("run", captures, store, recipe="tedd-legacy")))
        bench.fresh("out")
        for peer in PEERS:
            time(peer, bench.peer("write", peer, captures, bench.fresh(peer)))
            sizes[peer] = megabytes(bench.folder / peer)
            if peer == "datasets" or round_number < ROUNDS - 1:  # The last of the others are read later.
                bench.fresh(peer)
    audited = module("audit_cost", "run", "--captures", captures, "--store", bench.fresh("out"))
    added = float(subprocess.check_output(list(map(str, audited)), env=ONE_BLAS_THREAD).split()[-1])
    evict(captures)
    runs["first build, cold"].append(measure(playmill("run", captures, bench.fresh("out"))))
    time("baseline", module("baseline", captures, bench.fresh("out")))
    bench.fresh("out")

    seconds = {name: bench.tell_runs(name, measured) for name, measured in runs.items()}
    for name, size in sizes.items():
        bench.tell(f"on disk, {name}", [size], "MB")
    for name, most in {"compact": 26, "quality 90": 6}.items():
        bench.target(f"{name}, % of the recordings", 100 * sizes[name] / sizes["the recordings"], most=most)
    ours, raw, baseline = seconds["first build"], seconds["first build, raw"], seconds["baseline"]
    fastest_peer = min(seconds[peer] for peer in PEERS)
    bench.target("first build / floor", ours / seconds["floor"], most=1.1)
    bench.target("baseline / first build", baseline / ours, least=7)
    bench.target("fastest peer / first build", fastest_peer / ours, least=1.6)
    bench.target("baseline / raw", baseline / raw, least=12)
    bench.target("fastest peer / raw", fastest_peer / raw, least=3)
    bench.target("baseline / rebuild", baseline / max(seconds[name] for name in runs if "rebuild" in name), least=10)
    bench.target("memory, MB", max(bench.results[f"{name}: MB"] for name in runs if "build" in name), most=700)
    bench.target("CPU time that the audits add, %", 100 * added, most=10)
    bench.target("--help, s", seconds["--help"], most=0.4)
    bench.target("status, s", seconds["status"], most=1.5)


def further_files(bench: Bench) -> None:
    """What a file costs once the start and the end of a run are paid for: 16 files against 4."""
    few = workloads.driving(bench.folder / "standard")
    many, runs = workloads.repeated(bench.fresh("sixteen"), few, 4), defaultdict(list)
    for _ in range(ROUNDS):
        for files, captures in {4: few, 16: many}.items():
            warm(captures)
            runs[f"inflating {files} files"].append(measure(module("inflating", captures)))
            runs[f"raw, {files} files"].append(measure(playmill("run", captures, bench.fresh("out"), storage="raw")))
    bench.fresh("sixteen")
    bench.fresh("out")
    seconds = {name: bench.tell_runs(name, measured) for name, measured in runs.items()}
    for name, measured in runs.items():
        bench.tell(f"{name}: CPU", [each.cpu_seconds for each in measured], "s")
    ours, bare = (seconds[f"{name} 16 files"] - seconds[f"{name} 4 files"] for name in ("raw,", "inflating"))
    bench.target("each further file / inflating it", ours / bare, most=1.2)
