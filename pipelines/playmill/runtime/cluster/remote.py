"""Runs one task on a Dask worker.

Tasks arrive as pickled bytes, so that the scheduler has to import only this module, and none of the code that they use.
"""

import pickle
import time
from concurrent.futures import CancelledError
from functools import lru_cache
from typing import Any

from distributed import get_worker

from playmill.model.errors import PlaymillError, sentence

PROGRESS_TOPIC = "playmill-progress"
_REPORT_EVERY_SECONDS = 0.25
_running: set[str] = set()


def run_task(item: bytes, task: bytes, needs: bytes) -> tuple[Any, int]:
    """Checks this worker and runs the task. Returns its result, and the total progress that it reported."""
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
        if unmet := _unmet(needs):
            raise PlaymillError(f"The Dask worker {worker.name} {unmet}.")
        return pickle.loads(task)(pickle.loads(item), advance), done
    except OSError as error:
        raise PlaymillError(f"On the Dask worker {worker.name}: {sentence(error)}") from error
    finally:
        _running.discard(key)


def is_running(prefix: str) -> bool:
    return any(key.startswith(prefix) for key in list(_running))


@lru_cache(8)
def _unmet(needs: bytes) -> str | None:
    """Checks this worker once for each build, since it may have joined after the cluster was checked."""
    unmet: str | None = pickle.loads(needs).first_unmet()
    return unmet
