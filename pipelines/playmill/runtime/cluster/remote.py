"""What runs on a worker. The scheduler imports it too, so the tasks stay pickled until they get here."""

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
    """The task's result, and all the progress that it made."""
    worker, done, reported = get_worker(), 0, 0.0
    key = str(worker.get_current_task())

    def advance(amount: int) -> None:
        nonlocal done, reported
        # Dask cannot stop a thread. It marks the task, also when the client that wanted it has died.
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
    """A worker can join after the others were checked."""
    unmet: str | None = pickle.loads(needs).first_unmet()
    return unmet
