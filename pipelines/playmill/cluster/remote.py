"""Runs one task on a Dask worker.

Tasks arrive as pickled bytes, so that the scheduler has to import only this module, and none of the code that they use.
"""

import pickle
import time
from concurrent.futures import CancelledError
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash
from distributed import get_worker

from playmill.model.errors import PlaymillError, sentence

PROGRESS_TOPIC = "playmill-progress"
_REPORT_EVERY_SECONDS = 0.25
_PACKAGE = Path(__file__).parents[1]
_running: set[str] = set()


def run_task(item: bytes, task: bytes, check: bytes) -> tuple[Any, int]:
    """Runs the pickled `task` on the pickled `item`, on a Dask worker. Returns its result and its total progress.

    It raises first if the pickled function `check` finds a fault with this worker.
    """
    worker = get_worker()
    key = str(worker.get_current_task())
    done, reported = 0, 0.0

    def advance(amount: int) -> None:
        nonlocal done, reported
        # Dask cannot stop a thread. It only marks the task as cancelled, which it also does if the client has died.
        if worker.state.tasks[key].state == "cancelled":
            raise CancelledError
        done += amount
        if time.monotonic() - reported >= _REPORT_EVERY_SECONDS:
            reported = time.monotonic()
            worker.log_event(PROGRESS_TOPIC, [key, done])

    _running.add(key)
    try:
        if unmet := _unmet(check):
            raise PlaymillError(f"The Dask worker {worker.name} {unmet}.")
        return pickle.loads(task)(pickle.loads(item), advance), done
    except OSError as error:
        raise PlaymillError(f"On the Dask worker {worker.name}: {sentence(error)}") from error
    finally:
        _running.discard(key)


def is_running(prefix: str) -> bool:
    return any(key.startswith(prefix) for key in list(_running))


@lru_cache(8)
def _unmet(check: bytes) -> str | None:
    """Runs the pickled `check` of this worker, once for each build, and returns its fault or None.

    A worker may have joined after the cluster was checked.
    """
    unmet: str | None = pickle.loads(check)()
    return unmet


@cache
def running_playmill() -> str:
    """Names the playmill that this process runs: its version, and a hash of its source, since clones share a version.

    The first answer is cached, so that a worker which was not restarted after an upgrade still reports its old code.
    """
    digest = xxhash.xxh3_64()
    for file in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.cu")]):
        digest.update(file.read_text(encoding="utf-8").encode())
    return f"{version('playmill')} ({digest.hexdigest()[:8]})"
