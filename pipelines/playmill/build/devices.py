"""Opens the back end that the settings ask for."""

import socket
import threading
from collections.abc import Generator
from contextlib import closing

from playmill.config.stages import DeviceSettings
from playmill.model.errors import PlaymillError, SettingsError
from playmill.normalize.backend import Backend, Device, why_no_gpu
from playmill.normalize.picks import Picks
from playmill.normalize.program import Program
from playmill.tables.columns import Array


def require_local_device(settings: DeviceSettings) -> None:
    """A cluster's GPUs are checked with the rest of it."""
    if not settings.on_cluster:
        require_device(settings)


def require_device(settings: DeviceSettings) -> None:
    if settings.device == "cuda" and (missing := why_no_gpu()):
        raise SettingsError(f"device=cuda needs a GPU, but {missing}, or set device=cpu.")


class ChosenBackend:
    """Under `device=auto`, a GPU that fails hands over to the CPU, which goes on with the same bits."""

    def __init__(self, program: Program, settings: DeviceSettings, callers: int, sharers: int = 1) -> None:
        """`sharers` back ends, one for each image, divide `gpu_memory_mb` between them."""
        self._program, self._settings, self._sharers = program, settings, sharers
        self.warning: str | None = None
        self._handing_over = threading.Lock()
        self._gpu: Backend | None = None
        self._cpu: Backend | None = None
        if settings.device == "cpu" or why_no_gpu():
            require_device(settings)
            self._cpu = _open_cpu(program)
        else:
            self._open_gpu(callers)

    @property
    def device(self) -> Device:
        return "cpu" if self._cpu else "cuda"

    def stream(self, picks: Picks) -> Generator[Array, None, None]:
        done = 0
        if self._gpu and not self._cpu:
            try:
                with closing(self._gpu.stream(picks)) as chunks:
                    for chunk in chunks:
                        yield chunk
                        done += len(chunk)
                return
            except _gpu_errors() as error:
                self._hand_over(error)
        assert self._cpu
        yield from self._cpu.stream(picks.part(slice(done, None)))

    def _open_gpu(self, callers: int) -> None:
        from playmill.normalize.gpu import least_memory, open_within

        memory_bytes = int(self._settings.gpu_memory_mb * 1e6) // self._sharers
        if memory_bytes < least_memory(self._program):
            raise SettingsError(
                f"gpu_memory_mb={self._settings.gpu_memory_mb:g} is too little for frames of this size: "
                f"give at least {least_memory(self._program) * self._sharers // 10**6 + 1}, or set device=cpu."
            )
        try:
            self._gpu = open_within(self._program, memory_bytes, callers)
        except _gpu_errors() as error:
            self._hand_over(error)

    def _hand_over(self, error: BaseException) -> None:
        first_line = str(error).partition("\n")[0]
        where = f" of {socket.gethostname()}" if self._settings.on_cluster else ""
        cause = f"The GPU{where} failed ({first_line})"
        if self._settings.device == "cuda":
            raise PlaymillError(f"{cause}: run again, or set device=auto to let the CPU take over.") from None
        with self._handing_over:
            if not self._cpu:
                self.warning = f"Warning: {cause}, so the CPU takes over."
                self._cpu = _open_cpu(self._program)


# Numba and CuPy each take about half a second to import, and only one of them is needed.
def _open_cpu(program: Program) -> Backend:
    from playmill.normalize.cpu import CpuBackend

    return CpuBackend(program)


def _gpu_errors() -> tuple[type[BaseException], ...]:
    from playmill.normalize.gpu import ERRORS

    return ERRORS
