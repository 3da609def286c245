"""Small observations: their cost must not be a Python loop over steps."""

from benchmarks import workloads
from benchmarks.bench import ROUNDS, Bench, playmill
from benchmarks.measure import measure


def run(bench: Bench) -> None:
    works = {
        "100 CartPole steps": (workloads.cartpole(bench.folder / "cartpole-100", 100), {}),
        "1,000,000 CartPole steps": (workloads.cartpole(bench.folder / "cartpole-1m", 1_000_000), {}),
        "20,000 Atari frames": (workloads.atari(bench.folder / "atari", 20_000), {}),
        "20,000 Atari frames, pong, stack=4": (bench.folder / "atari", {"recipe": "pong", "stack": 4}),
    }
    rounds = [
        [measure(playmill("run", captures, bench.fresh("out"), **settings)) for captures, settings in works.values()]
        for _ in range(ROUNDS)
    ]
    bench.fresh("out")
    few, many, atari, _ = map(bench.tell_runs, works, zip(*rounds, strict=True))
    bench.target("a million steps less a hundred, s", many - few, most=4)
    if "first build" in bench.results:
        bench.target("Atari / the standard work", atari / bench.results["first build"], most=1)
