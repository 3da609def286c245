"""The workers that a scheduler has at this moment."""

from typing import NamedTuple

from distributed import Client

GPU = "GPU"


class Worker(NamedTuple):
    address: str
    name: str
    has_gpu: bool
    is_paused: bool
    """Dask pauses a worker that nears its memory limit. With no task left to end, it may never go on."""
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
    """Why the work cannot go on. Dask moves no task away from a worker that holds only one, even if it is paused."""
    fitting = [each for each in workers if each.has_gpu or not on_gpu]
    if not fitting:
        return f"there is no worker{' with a GPU' if on_gpu else ''} left"
    if any(each.is_busy for each in fitting):
        return None
    paused = [each for each in fitting if each.is_paused]
    blocking = paused if paused == fitting else [each for each in paused if each.has_waiting_tasks]
    return f"the worker {blocking[0].name} is paused by its --memory-limit" if blocking else None
