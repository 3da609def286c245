"""Runs tasks on a cluster that has passed its checks. Dask schedules them, and reruns those of a worker that dies.

This uses Dask's client directly. Dagster's Dask executor gives a whole asset to one worker, and here one asset is
thousands of tasks.
"""

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import distributed
from dask.utils import funcname
from distributed import Client
from distributed.comm.core import CommClosedError

from playmill.cluster.remote import PROGRESS_TOPIC, is_running, run_task
from playmill.model.errors import PlaymillError
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import Item, Result, Task

_LOOK_EVERY_SECONDS = 2
_PATIENCE_SECONDS = 60
_STOPPING_SECONDS = 10
_SCHEDULER_LOST = "scheduler-connection-lost"
GPU = "GPU"


class DaskWorkers:
    """Implements `Workers` on a Dask client."""

    callers = 1  # Each run of a task unpickles a copy of its own.
    are_remote = True

    def __init__(self, client: Client, check: Callable[[], str | None], progress: Progress, *, has_gpu: bool) -> None:
        """Wraps a connected client. Each worker calls `check` first, and fails its tasks if that returns a message."""
        self._client, self._progress, self._has_gpu = client, progress, has_gpu
        self._check = pickle.dumps(check)
        self._loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        self._followers: dict[str, Callable[[int], None]] = {}
        self.dashboard: str | None = client.dashboard_link
        client.subscribe_topic(PROGRESS_TOPIC, self._hear)

    def close(self) -> None:
        """Unsubscribes from the workers' progress events, which the scheduler would otherwise keep sending."""
        with suppress(distributed.client.ClosedClientError):
            self._client.unsubscribe_topic(PROGRESS_TOPIC)

    def has_gpu(self) -> bool:
        return self._has_gpu

    @contextmanager
    def start(
        self, task: Task[Item, Result], items: Sequence[Item], advance: Advance, *, on_gpu: bool = False
    ) -> Iterator[list[Future[Result]]]:
        prefix = f"{funcname(task)}-{uuid.uuid4().hex}"  # The dashboard groups tasks by the part before the dash.
        keys = [f"{prefix}-{number}" for number in range(len(items))]
        self._followers |= {key: _follower(advance) for key in keys}
        with self._explained():
            remotes = self._client.map(
                run_task,
                list(map(pickle.dumps, items)),
                key=keys,
                resources={GPU: 1} if on_gpu else None,
                task=pickle.dumps(task),
                check=self._check,
            )
        futures = [asyncio.run_coroutine_threadsafe(self._result_of(remote), self._loop) for remote in remotes]
        watching = asyncio.run_coroutine_threadsafe(self._give_up_at_a_standstill(remotes, on_gpu=on_gpu), self._loop)
        try:
            yield futures
        finally:
            watching.cancel()
            self._stop([remote for remote, future in zip(remotes, futures, strict=True) if future.cancel()], prefix)
            for key in keys:
                del self._followers[key]

    async def _result_of(self, remote: "distributed.Future[tuple[Result, int]]") -> Result:
        result: Result
        with self._explained():
            result, done = await remote
        self._hear((time.time(), (remote.key, done)))
        remote.release()  # Otherwise Dask would run the task again if its worker died.
        return result

    def _hear(self, event: tuple[float, tuple[Any, int]]) -> None:
        _, (key, done) = event
        if follower := self._followers.get(key):  # Other runs on this cluster share the topic.
            follower(done)

    async def _give_up_at_a_standstill(self, remotes: list["distributed.Future[Any]"], *, on_gpu: bool) -> None:
        """Cancels the tasks once no worker has been able to run them for a minute. Dask itself would wait for ever."""
        since = None
        while since is None or time.monotonic() - since < _PATIENCE_SECONDS:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            if all(remote.done() for remote in remotes):
                return
            cause = None
            with suppress(OSError):  # If the scheduler has gone, the client notices and fails the tasks.
                cause = standstill(await list_workers(self._client), on_gpu=on_gpu)
            if not cause:
                since = None
            elif since is None:
                since = time.monotonic()
                self._progress.note(f"Waiting {_PATIENCE_SECONDS} s for the cluster: {cause}.")
        await self._client.cancel(remotes, reason=cause)

    def _stop(self, remotes: list["distributed.Future[Any]"], prefix: str) -> None:
        """Cancels tasks, and waits some seconds for them to stop writing before the store's lock is released."""
        with suppress(OSError, distributed.client.ClosedClientError):  # Without a scheduler, the workers close.
            if remotes:
                self._client.sync(self._cancel_and_wait, remotes, prefix, callback_timeout=_STOPPING_SECONDS)

    async def _cancel_and_wait(self, remotes: list["distributed.Future[Any]"], prefix: str) -> None:
        await self._client.cancel(remotes)
        while any((await self._client.run(is_running, prefix, on_error="ignore")).values()):
            await asyncio.sleep(0.05)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns Dask's errors about lost workers and cancelled tasks into errors that give a remedy."""
        try:
            yield
        except distributed.KilledWorker as error:
            raise PlaymillError(
                f"One task killed several Dask workers, the last being {error.last_worker.name}: "
                "see that worker's log, and raise its --memory-limit if that was the cause."
            ) from None
        except (
            distributed.client.FutureCancelledError,
            distributed.client.ClosedClientError,
            CommClosedError,
        ) as error:
            cause = getattr(error, "reason", _SCHEDULER_LOST)
            if cause == _SCHEDULER_LOST or self._client.status != "running":  # Dask gives later tasks no reason.
                cause = "its scheduler has gone, and the workers stop with it"
            raise PlaymillError(
                f"The Dask cluster dropped the work ({cause}): fix the cluster, and run again to go on from here."
            ) from None


def _follower(advance: Advance) -> Callable[[int], None]:
    """Returns a callback that takes a task's running total, and advances progress only past the highest so far.

    So a task that Dask restarts is not counted twice.
    """
    furthest = 0

    def reach(done: int) -> None:
        nonlocal furthest
        if done > furthest:
            advance(done - furthest)
            furthest = done

    return reach


class Worker(NamedTuple):
    """The state of one Dask worker, as the scheduler reports it."""

    address: str
    name: str
    has_gpu: bool
    is_paused: bool
    """Whether Dask has paused the worker for nearing its memory limit. It resumes only if memory is freed."""
    is_busy: bool
    has_waiting_tasks: bool


async def list_workers(client: Client) -> list[Worker]:
    assert client.scheduler
    return [
        Worker(
            address,
            str(each["name"]),
            has_gpu=each["resources"].get(GPU, 0) >= 1,
            is_paused=each["status"] == "paused",
            is_busy=bool(each["metrics"]["task_counts"].get("executing")),
            has_waiting_tasks=any(map(each["metrics"]["task_counts"].get, ("ready", "constrained"))),
        )
        for address, each in (await client.scheduler.identity(n_workers=-1))["workers"].items()
    ]


def standstill(workers: list[Worker], *, on_gpu: bool) -> str | None:
    """Returns why the cluster is stuck, such as that no worker is left, or None if it can go on.

    With `on_gpu`, only workers with a GPU count. One paused worker can be enough, since Dask never moves a task away
    from a worker that holds only one.
    """
    fitting = [each for each in workers if each.has_gpu or not on_gpu]
    if not fitting:
        return f"there is no worker{' with a GPU' if on_gpu else ''} left"
    if any(each.is_busy for each in fitting):
        return None
    paused = [each for each in fitting if each.is_paused]
    blocking = paused if paused == fitting else [each for each in paused if each.has_waiting_tasks]
    return f"the worker {blocking[0].name} is paused by its --memory-limit" if blocking else None
