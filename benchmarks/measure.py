"""Times a command, and follows the memory of all its processes."""

import os
import statistics
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    """All processes together, without mapped files."""


def measure(command: Sequence[object]) -> Measurement:
    os.sync()  # What an earlier contender left unwritten is not this one's to pay for.
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            usages = [each.memory_info() for each in (process, *process.children(recursive=True))]
            peak = max(peak, sum(usage.rss - usage.shared for usage in usages))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Measurement(time.perf_counter() - started, peak)


def median_seconds(runs: Sequence[Measurement]) -> float:
    return statistics.median(run.seconds for run in runs)


def describe(runs: Sequence[Measurement]) -> str:
    seconds = [run.seconds for run in runs]
    spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" if len(runs) > 1 else ""
    return f"{median_seconds(runs):.1f} s{spread}, {max(run.peak_bytes for run in runs) / 1e6:,.0f} MB"
