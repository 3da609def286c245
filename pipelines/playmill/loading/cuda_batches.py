"""Makes batches of CuPy arrays. Raw and compact frames are sent as uint8, and are normalised on the card.

Float images and Python recipes are normalised on the CPU first.
"""

from collections.abc import Callable

import cupy
import numpy as np

from playmill.loading.batches import Batch, HostMaker
from playmill.loading.samples import Request, SampleReader
from playmill.model.errors import PlaymillError, first_line
from playmill.model.names import SAMPLE_ID
from playmill.normalize.card_memory import upload
from playmill.normalize.gpu import open_proven
from playmill.normalize.program import Program

_STAGING_BYTES = 256 << 20


class CudaMaker:
    jobs_ahead = 0  # A job is a whole batch, and the model needs the card's memory.

    def __init__(self, reader: SampleReader, size: int, workers: int) -> None:
        self._reader = reader
        self._on_host = HostMaker(reader, size)
        self._device = cupy.cuda.runtime.getDevice()  # The choice of card belongs to a thread.
        hows = {name: each.transform.how for name, each in reader.raw_images.items()}
        programs = {name: how for name, how in hows.items() if isinstance(how, Program)}
        try:
            self._backends = {
                name: open_proven(program, _STAGING_BYTES // len(programs), workers, on_device=True)
                for name, program in programs.items()
            }
        except Exception as error:
            raise PlaymillError(
                f'The GPU failed ({first_line(error)}): run `playmill doctor`, or pass device="cpu".'
            ) from error

    def __call__(self, request: Request) -> tuple[Batch, list[Callable[[], None]]]:
        batch: Batch = {}
        on_host, jobs = (self._for_the_host(request), []) if self._backends else self._on_host(request)

        def fill() -> None:
            with cupy.cuda.Device(self._device):
                for job in jobs:
                    job()
                if self._backends:
                    self._fill_from_raw(request, on_host, batch)
                batch.update({name: upload(column) for name, column in on_host.items()})

        return batch, [fill]

    def _fill_from_raw(self, request: Request, on_host: Batch, on_device: Batch) -> None:
        for name, picks in self._reader.fill_all_but_raw_images(request, on_host).items():
            normalizer = self._reader.raw_images[name]
            if name in self._backends:
                shape = (len(request.ids), -1, *normalizer.transform.shape)
                on_device[name] = self._backends[name].on_device(picks).reshape(shape)
            else:
                normalizer.fill(picks, on_host[name])

    def _for_the_host(self, request: Request) -> Batch:
        """Allocates every tensor that no kernel makes on the card."""
        others = [tensor for tensor in self._reader.tensors if tensor.name not in self._backends]
        empty = {each.name: np.empty((len(request.ids), *each.shape), each.dtype) for each in others}
        return empty | {SAMPLE_ID: request.ids}
