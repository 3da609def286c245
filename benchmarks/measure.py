"""Times a command, and follows the memory of all its processes."""

import os
import resource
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
    written_bytes: int
    cpu_seconds: float


def measure(command: Sequence[object]) -> Measurement:
    os.sync()  # What an earlier contender left unwritten is not this one's to pay for.
    started, peak, before = time.perf_counter(), 0, resource.getrusage(resource.RUSAGE_CHILDREN)
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            usages = [each.memory_info() for each in (process, *process.children(recursive=True))]
            peak = max(peak, sum(usage.rss - usage.shared for usage in usages))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.1 if time.perf_counter() - started > 2 else 0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Measurement(seconds, peak, 512 * (after.ru_oublock - before.ru_oublock), cpu_seconds)
