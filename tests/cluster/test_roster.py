import pytest

from playmill.cluster.dask_workers import Worker, standstill


def worker(traits):
    return Worker("address", traits, *(word in traits for word in ("gpu", "paused", "busy", "holding")))


@pytest.mark.parametrize(
    ("workers", "on_gpu", "cause"),
    [
        (["idle"], False, None),
        (["paused busy holding"], False, None),
        (["paused", "idle"], False, None),
        (["paused holding", "busy"], False, None),
        (["idle", "paused holding"], False, "the worker paused holding is paused by its --memory-limit"),
        (["busy", "paused gpu"], True, "the worker paused gpu is paused by its --memory-limit"),
        (["idle"], True, "there is no worker with a GPU left"),
        ([], False, "there is no worker left"),
    ],
)
def test_only_work_that_cannot_go_on_is_at_a_standstill(workers, on_gpu, cause):
    assert standstill(list(map(worker, workers)), on_gpu=on_gpu) == cause
