"""Makes batches of CuPy arrays. Stored frames are sent as uint8, and are normalised on the card.

Float images and Python recipes are normalised on the CPU first.
"""

from functools import partial

import cupy
import numpy as np

from playmill.loading.batches import Batch, Unfilled
from playmill.loading.samples import Request, SampleReader
from playmill.model.errors import PlaymillError, first_line
from playmill.model.own_columns import TEXT
from playmill.normalize.gpu import empty_for_upload, empty_on_card, open_proven, upload
from playmill.normalize.program import Program
from playmill.tables.columns import Columns, take

_STAGING_BYTES = 512 << 20  # With less, chunks are so small that the threads wait for the GIL.


class CudaMaker:
    def __init__(self, reader: SampleReader, workers: int) -> None:
        self._reader = reader
        self._device = cupy.cuda.runtime.getDevice()  # CUDA's current device is per thread, so note it for the jobs.
        programs = {name: each.how for name, each in reader.raw_images.items() if isinstance(each.how, Program)}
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
        """Allocates a batch on the card, and returns it with the jobs that fill it. Text stays on the host."""
        count, marks = len(request.ids), self._reader.marks(request)
        kinds = {each.name: ((count, *each.shape), each.dtype) for each in self._reader.tensors}
        kinds |= {name: (each.shape, each.dtype.name) for name, each in marks.items()}
        with cupy.cuda.Device(self._device):
            batch = {name: (np.empty if kind[1] == TEXT else empty_on_card)(*kind) for name, kind in kinds.items()}
        pieces = self._reader.pieces(count)
        return batch, [partial(self._fill, request.part(each), take(marks, each), take(batch, each)) for each in pieces]

    def _fill(self, request: Request, marks: Columns, out: Batch) -> None:
        with cupy.cuda.Device(self._device):
            names = [name for name, each in out.items() if name not in self._backends and each.dtype != TEXT]
            sent = {name: empty_for_upload(out[name].shape, out[name].dtype) for name in names}
            for name, values in marks.items():
                sent[name][:] = values
            for name, picks in self._reader.fill_all_but_raw_images(request, out | sent).items():
                if name in self._backends:
                    self._backends[name].on_device(picks, out[name])
                else:
                    self._reader.raw_images[name].fill(picks, sent[name])
            upload((values, out[name]) for name, values in sent.items())
