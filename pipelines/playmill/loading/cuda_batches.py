"""Makes batches of CuPy arrays. Stored frames are sent as uint8, and are normalised on the card.

Float images and Python recipes are normalised on the CPU first.
"""

import cupy

from playmill.loading.batches import Batch, Unfilled
from playmill.loading.samples import Request, SampleReader
from playmill.model.errors import PlaymillError, first_line
from playmill.model.own_columns import TEXT
from playmill.normalize.gpu import open_proven, upload
from playmill.normalize.program import Program

_STAGING_BYTES = 256 << 20


class CudaMaker:
    def __init__(self, reader: SampleReader, size: int, workers: int) -> None:
        self._reader = reader
        self._device = cupy.cuda.runtime.getDevice()  # CUDA's current device is per thread, so note it for the jobs.
        programs = {name: each.how for name, each in reader.raw_images.items() if isinstance(each.how, Program)}
        self._pools = {name: pool for name, pool in reader.pools(size).items() if name not in programs}
        try:
            self._backends = {
                name: open_proven(
                    program, _STAGING_BYTES // len(programs), workers, on_device=True, are_planar=name in reader.clipped
                )
                for name, program in programs.items()
            }
        except Exception as error:
            raise PlaymillError(
                f'The GPU failed ({first_line(error)}): run `playmill doctor`, or pass device="cpu".'
            ) from error

    def __call__(self, request: Request) -> Unfilled:
        """Returns an empty batch, and one job that fills it and uploads it."""
        batch: Batch = {}
        on_host, jobs = self._reader.unfilled(request, self._pools)

        def fill() -> None:
            with cupy.cuda.Device(self._device):
                if self._backends:
                    self._fill_from_raw(request, on_host, batch)
                else:
                    for job in jobs:
                        job()
                batch.update({name: each if each.dtype == TEXT else upload(each) for name, each in on_host.items()})

        return batch, [fill]

    def _fill_from_raw(self, request: Request, on_host: Batch, on_device: Batch) -> None:
        for name, picks in self._reader.fill_all_but_raw_images(request, on_host).items():
            transform = self._reader.raw_images[name]
            if name in self._backends:
                shape = (len(request.ids), -1, *transform.shape)
                on_device[name] = self._backends[name].on_device(picks).reshape(shape)
            else:
                transform.fill(picks, on_host[name])
