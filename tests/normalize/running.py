"""Ways to call a back end."""

import threading
from concurrent.futures import Future

import numpy as np

_DEADLOCK_SECONDS = 60


def collect(backend, picks):
    return np.concatenate([chunk.copy() for chunk in backend.stream(picks)])


def collect_in_threads(backend, picks_of_each):
    """Daemon threads, so that a deadlock fails the test and does not hang the run."""
    all_started = threading.Barrier(len(picks_of_each))

    def work(picks, result):
        all_started.wait()
        try:
            result.set_result(collect(backend, picks))
        except Exception as error:
            result.set_exception(error)

    results = [Future() for _ in picks_of_each]
    for arguments in zip(picks_of_each, results, strict=True):
        threading.Thread(target=work, args=arguments, daemon=True).start()
    return [result.result(_DEADLOCK_SECONDS) for result in results]


def open_gpu(gpu, program, callers=1):
    """With so little memory that every case takes several chunks."""
    return gpu.GpuBackend(program, 2 * callers * gpu.least_memory(program), callers)
