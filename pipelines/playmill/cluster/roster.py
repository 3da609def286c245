"""The workers that a scheduler has at this moment."""

from typing import NamedTuple

from distributed import Client

GPU = "GPU"


class Worker(NamedTuple):
    address: str
    name: str
    has_gpu: bool
    is_stuck: bool
    """Dask pauses a worker that nears its memory limit. With no task left to end, it may never go on."""


async def list_workers(client: Client) -> list[Worker]:
    assert client.scheduler
    return [
        Worker(
            address,
            str(each["name"]),
            has_gpu=each["resources"].get(GPU, 0) >= 1,
            is_stuck=each["status"] == "paused" and not each["metrics"]["task_counts"].get("executing"),
        )
        for address, each in (await client.scheduler.identity(n_workers=-1))["workers"].items()
    ]
