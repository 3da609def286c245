"""How time and memory grow with the samples, the files and the days."""

import itertools
import shutil
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import workloads
from benchmarks.bench import ROUNDS, Bench, playmill
from benchmarks.measure import measure


def tenfold(bench: Bench) -> None:
    """On frames of a fifth of the height and width."""
    works = {
        "start-up: 120 samples in 4 files": workloads.driving(bench.folder / "least", rows=30, shrink=5),
        "2,000 samples in 4 files": workloads.driving(bench.folder / "small", shrink=5),
        "20,000 samples in 4 files": workloads.driving(bench.folder / "long", rows=5000, shrink=5),
        "20,000 samples in 40 files": workloads.driving(bench.folder / "many", files=20, shrink=5),
    }
    rounds = [[measure(playmill("run", each, bench.fresh("out"))) for each in works.values()] for _ in range(ROUNDS)]
    bench.fresh("out")
    start_up, base, long, many = map(bench.tell_runs, works, zip(*rounds, strict=True))
    bench.target("ten times the samples", long / base, most=11)
    bench.target("ten times the files", many / base, most=11)
    net = [f"{(each - start_up) / (base - start_up):.1f}" for each in (long, many)]
    print(f"  Without the start-up, those are {' and '.join(net)}")
    _, least, *more = (bench.results[f"{name}: MB"] for name in works)
    bench.target("memory at ten times the samples / at one", max(more) / least, most=1.1)


def append(bench: Bench) -> None:
    days = sorted(workloads.driving(bench.folder / "weeks", days=20 + ROUNDS, files=3, rows=200, shrink=5).iterdir())
    captures, store = _copied(days[:20], bench.fresh("captures")), bench.fresh("out")
    measure(playmill("run", captures, store))
    new_history, alone, on_top = store / "dagster", [], []
    for day in days[20:]:
        shutil.copytree(new_history, bench.fresh("alone") / "dagster")  # Making Dagster's tables is not the day's work.
        alone.append(measure(playmill("run", _copied([day], bench.fresh("day")), bench.folder / "alone")))
        on_top.append(measure(playmill("run", _copied([day], captures), store, mode="append")))
    seconds = bench.tell_runs("a day on top of twenty", on_top) / bench.tell_runs("that day alone", alone)
    written = [
        bench.tell(f"{name}: written", [each.written_bytes / 1e6 for each in runs], "MB")
        for name, runs in (("a day on top of twenty", on_top), ("that day alone", alone))
    ]
    bench.target("on top / alone, in time", seconds, most=1.5)
    bench.target("on top / alone, in bytes", written[0] / written[1], most=1.5)
    for name in ("captures", "day", "alone", "out"):
        bench.fresh(name)


def one_more_file(bench: Bench) -> None:
    """The first build runs once."""
    captures, store, numbers = bench.fresh("captures"), bench.fresh("out"), itertools.count()
    for number in itertools.islice(numbers, 20_000):
        workloads.short_episode(captures, number)
    bench.tell_runs("20,000 files", [measure(playmill("run", captures, store))])
    for mode in ("append", "full"):
        runs = []
        for number in itertools.islice(numbers, ROUNDS):
            workloads.short_episode(captures, number)
            runs.append(measure(playmill("run", captures, store, mode=mode)))
        cpu_seconds = bench.tell(f"one more, mode={mode}", [each.cpu_seconds for each in runs], "CPU s")
        bench.target(f"one more, mode={mode}, CPU s", cpu_seconds, most=8)
    for name in ("captures", "out"):
        bench.fresh(name)


def year(bench: Bench) -> None:
    """The files are so small that the whole time counts as beyond the work. The first build runs once."""
    captures = workloads.driving(bench.folder / "year", days=365, files=14, rows=30, shrink=30)
    store = bench.fresh("out")
    first = bench.tell_runs("365 days, 5,110 files", [measure(playmill("run", captures, store, min_classes=1))])
    again = [measure(playmill("run", captures, store, min_classes=1)) for _ in range(ROUNDS)]
    bench.target("first build, s a day", first / 365, most=1.5)
    bench.target("nothing new, s", bench.tell_runs("a year, nothing new", again), most=5)
    report = bench.folder / "report.html"
    bench.tell_runs("its report", [measure([*playmill("report", captures, store, min_classes=1), "--out", report])])
    bench.target("the report, MB", report.stat().st_size / 1e6, most=20)
    for name, seconds in _ticks(captures, store).items():
        bench.target(f"{name}, s", bench.tell(name, seconds, "s"), most=1)
    bench.fresh("out")


def _ticks(captures: Path, store: Path) -> dict[str, list[float]]:
    import dagster as dg

    from playmill.config.source import SettingsSource
    from playmill.storage.store import Store
    from playmill_assets.instance import open_instance
    from playmill_assets.project import build_defs

    flags = {"captures": captures, "store": store, "min_classes": 1, "watch.settle_seconds": 0}
    flags["edits"] = store / "edits.toml"
    defs, seconds = build_defs(SettingsSource.here(flags=flags)), defaultdict(list)
    sensor, old = defs.resolve_sensor_def("capture_folder"), next(captures.glob("*/*.npz"))

    def tick(name: str, cursor: str | None, *, runs: int) -> str | None:
        started = time.perf_counter()
        context = dg.build_sensor_context(instance, cursor, definitions=defs, instance_ref=instance.get_ref())
        result = sensor.evaluate_tick(context)
        seconds[name].append(time.perf_counter() - started)
        assert len(result.run_requests) == runs, result
        assert runs or "every valid recording" in result.skip_message, result
        return result.cursor

    with open_instance(Store(store)) as instance:
        for _ in range(ROUNDS):
            cursor = tick("a tick at rest", tick("a first tick", None, runs=0), runs=0)
            new = Path(shutil.copy(old, old.with_name("new.npz")))
            tick("a tick with a new file", cursor, runs=1)
            new.unlink()
    return seconds


def _copied(days: list[Path], captures: Path) -> Path:
    for day in days:
        shutil.copytree(day, captures / day.name)
    return captures
