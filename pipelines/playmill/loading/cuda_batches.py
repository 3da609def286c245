"""Batches of CuPy arrays. Under raw storage the frames go up as uint8, and are normalised on the card."""

from collections.abc import Callable

import cupy
import numpy as np

from playmill.loading.batches import Batch, HostMaker, Request
from playmill.loading.samples import SampleReader
from playmill.merge.samples import SAMPLE_ID
from playmill.model.schema import FRAMES
from playmill.normalize.gpu import GpuBackend, least_memory
from playmill.normalize.program import Program

_STAGING_BYTES = 256 << 20


class CudaMaker:
    def __init__(self, reader: SampleReader, size: int, workers: int) -> None:
        self._reader = reader
        self._on_host = HostMaker(reader, size)
        self._device = cupy.cuda.runtime.getDevice()  # The choice of card belongs to a thread.
        how = reader.normalizer.transform.how if reader.is_raw else None
        self._backend = None
        if isinstance(how, Program):
            self._backend = GpuBackend(how, max(_STAGING_BYTES, least_memory(how)), workers)

    def __call__(self, request: Request) -> tuple[Batch, list[Callable[[], None]]]:
        batch: Batch = {}
        on_host, jobs = self._without_frames(request) if self._backend else self._on_host(request)

        def fill() -> None:
            with cupy.cuda.Device(self._device):
                for job in jobs:
                    job()
                if self._backend:
                    picks = self._reader.fill_all_but_frames(request.positions, request.hidden, on_host)
                    shape = (len(request.ids), -1, *self._reader.normalizer.transform.shape)
                    batch[FRAMES] = self._backend.on_device(picks).reshape(shape)
                batch.update({name: cupy.asarray(column, blocking=True) for name, column in on_host.items()})

        return batch, [fill]

    def _without_frames(self, request: Request) -> tuple[Batch, list[Callable[[], None]]]:
        others = [tensor for tensor in self._reader.manifest.tensors if tensor.name != FRAMES]
        empty = {each.name: np.empty((len(request.ids), *each.shape), each.dtype) for each in others}
        return empty | {SAMPLE_ID: request.ids}, []
