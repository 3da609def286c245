"""Plants near copies, and counts those that join their originals and the different episodes that are joined."""

from collections import Counter

from benchmarks.bench import Bench
from benchmarks.near_copies import episodes, games, screens

EPISODES = 24


def run(bench: Bench, played: games.Games = games.HELD_OUT, filmed: str = games.FILMED_HELD_OUT) -> None:
    total = Counter[str]()
    for play, name in ((play, name) for play, names in played.items() for name in names.split()):
        total.update(_told(name, episodes.trial(play(name, EPISODES), bench.fresh("near-copies"))))
    for name in filmed.split():
        total.update(_told(f"{name}, filmed", screens.trial(name, bench.fresh("near-copies"))))
    bench.fresh("near-copies")
    for way in (key.removeprefix("planted: ") for key in total if key.startswith("planted: ")):
        print(f"  {way:<44}{total[f'joined: {way}']} of {total[f'planted: {way}']}")
    _told("all", total)
    bench.target(
        "near copies that joined their original, %", 100 * _sum(total, "joined") / _sum(total, "planted"), least=99
    )
    bench.target("different episodes that were joined, %", 100 * total["wrongly joined"] / total["episodes"], most=0.1)


def _sum(counts: Counter[str], prefix: str) -> int:
    return sum(count for key, count in counts.items() if key.startswith(f"{prefix}: "))


def _told(name: str, counts: Counter[str]) -> Counter[str]:
    cost = (
        f", {100 * counts['near copy ms'] / counts['build ms']:.1f}% of the first build" if counts["build ms"] else ""
    )
    copies = f"{_sum(counts, 'joined')} of {_sum(counts, 'planted')} copies"
    others = f"{counts['wrongly joined']} of {counts['episodes']} different episodes"
    print(f"  {name:<44}joined {copies} and {others}{cost}", flush=True)
    return counts
