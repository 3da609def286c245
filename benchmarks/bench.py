"""What the sections share: folders, commands, and how results are told."""

import os
import shutil
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measure import Measurement

ROUNDS = int(os.environ.get("ROUNDS", 3))
ONE_BLAS_THREAD = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # As in a run. NumPy reads it on import.
Command = list[object]


@dataclass
class Bench:
    folder: Path
    peers_python: Path
    lerobot_python: Path
    results: dict[str, float] = field(default_factory=dict)

    def fresh(self, name: str) -> Path:
        """A path with nothing at it."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def peer(self, *arguments: object) -> Command:
        return [self.peers_python, Path(__file__).with_name("peers.py"), *arguments]

    def tell(self, name: str, values: Sequence[float], unit: str, more: str = "") -> float:
        median = self.results[name] = statistics.median(values)
        digits = 0 if median >= 100 else 1 if median >= 10 else 2
        spread = f" ({min(values):,.{digits}f} to {max(values):,.{digits}f})" if len(values) > 1 else ""
        print(f"  {name:<44}{median:,.{digits}f} {unit}{spread}{more}", flush=True)
        return median

    def tell_runs(self, name: str, runs: Sequence[Measurement]) -> float:
        self.results[f"{name}: MB"] = megabytes = max(run.peak_bytes for run in runs) / 1e6
        return self.tell(name, [run.seconds for run in runs], "s", f", {megabytes:,.0f} MB")

    def target(self, name: str, value: float, *, least: float = float("-inf"), most: float = float("inf")) -> None:
        goal = f"at least {least:g}" if most == float("inf") else f"at most {most:g}"
        print(f"  {'met   ' if least <= value <= most else 'MISSED'} {name}: {value:,.2f} ({goal})", flush=True)


def playmill(command: str, captures: Path, store: Path, **settings: object) -> Command:
    settings = {"edits": store / "edits.toml"} | settings  # So that a fresh store starts without a splits file too.
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    return [sys.executable, "-m", "playmill_cli", command, "--captures", captures, "--store", store, *flags]


def module(name: str, *arguments: object) -> Command:
    return [sys.executable, "-m", f"benchmarks.{name}", *arguments]


def megabytes(folder: Path) -> float:
    """A file with several links counts once."""
    statuses = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in statuses}.values()) / 1e6


def evict(*folders: Path) -> None:
    """Empty the page cache of these files."""
    os.sync()
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(folder: Path) -> None:
    buffer = bytearray(8 << 20)
    for path in (path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
