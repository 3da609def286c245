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


def measure(command: Sequence[object]) -> Measurement:
    os.sync()  # What an earlier contender left unwritten is not this one's to pay for.
    started, peak, blocks = time.perf_counter(), 0, _blocks_written()
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            usages = [each.memory_info() for each in (process, *process.children(recursive=True))]
            peak = max(peak, sum(usage.rss - usage.shared for usage in usages))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.1 if time.perf_counter() - started > 2 else 0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Measurement(time.perf_counter() - started, peak, 512 * (_blocks_written() - blocks))


def _blocks_written() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock
