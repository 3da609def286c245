"""Opens the CPU or GPU back end that applies a recipe, as the setting `device` asks."""

import socket
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

from playmill.config.stages import DeviceSettings
from playmill.model.errors import PlaymillError, SettingsError, first_line
from playmill.normalize.backend import Backend, Device, look_for_gpu, why_no_gpu
from playmill.normalize.picks import Picks
from playmill.normalize.program import Program
from playmill.tables.columns import Array


def require_local_device(settings: DeviceSettings) -> None:
    """Raises if `device=cuda` and this machine has no usable GPU, unless the build runs on a cluster."""
    if not settings.on_cluster:
        require_device(settings)


def require_device(settings: DeviceSettings) -> None:
    if settings.device == "cuda" and (missing := why_no_gpu()):
        raise SettingsError(f"device=cuda needs a GPU, but {missing}, or set device=cpu.")


class ChosenBackend:
    """Applies a compiled recipe to frames on the CPU or GPU. With `device=auto`, the CPU replaces a failed GPU."""

    def __init__(self, program: Program, settings: DeviceSettings, callers: int, sharers: int = 1) -> None:
        """Opens the device for `callers` threads. It may use `gpu_memory_mb` divided by `sharers` of a GPU's memory."""
        self._program, self._settings, self._sharers = program, settings, sharers
        self.warning: str | None = None
        self._handing_over = threading.Lock()
        self._gpu: Backend | None = None
        self._cpu: Backend | None = None
        require_device(settings)
        missing = None if settings.device == "cpu" else look_for_gpu()
        if missing and missing.is_fault:
            self._hand_over(missing.reason)
        elif missing or settings.device == "cpu":
            self._cpu = _open_cpu(program)
        else:
            self._open_gpu(callers)

    @property
    def device(self) -> Device:
        return "cpu" if self._cpu else "cuda"

    def stream(self, picks: Picks) -> Generator[Array, None, None]:
        done = 0
        if self._gpu and not self._cpu:
            with self._handing_over_on_failure(), closing(self._gpu.stream(picks)) as chunks:
                for chunk in chunks:
                    yield chunk
                    done += len(chunk)
        if self._cpu:
            yield from self._cpu.stream(picks.part(slice(done, None)))

    def fill(self, picks: Picks, out: Array) -> None:
        if self._gpu and not self._cpu:
            with self._handing_over_on_failure():
                self._gpu.fill(picks, out)
        if self._cpu:
            self._cpu.fill(picks, out)

    def _open_gpu(self, callers: int) -> None:
        try:
            from playmill.normalize.gpu import least_memory, open_proven

            memory_bytes, least = int(self._settings.gpu_memory_mb * 1e6) // self._sharers, least_memory(self._program)
            if memory_bytes >= least:
                self._gpu = open_proven(self._program, memory_bytes, callers)
        except Exception as error:  # CuPy's compiler raises many kinds, such as a plain RuntimeError for its headers.
            self._hand_over(first_line(error))
        if not (self._gpu or self._cpu):
            raise SettingsError(
                f"gpu_memory_mb={self._settings.gpu_memory_mb:g} is too little for frames of this size: "
                f"give at least {least * self._sharers // 10**6 + 1}, or set device=cpu."
            )

    @contextmanager
    def _handing_over_on_failure(self) -> Iterator[None]:
        from playmill.normalize.gpu import ERRORS

        try:
            yield
        except ERRORS as error:
            self._hand_over(first_line(error))

    def _hand_over(self, fault: str) -> None:
        where = f" of {socket.gethostname()}" if self._settings.on_cluster else ""
        cause = f"The GPU{where} failed ({fault})"
        if self._settings.device == "cuda":
            raise PlaymillError(
                f"{cause}: run `playmill doctor`, or set device=auto to let the CPU take over."
            ) from None
        with self._handing_over:
            if not self._cpu:
                self.warning = f"Warning: {cause}, so the CPU takes over."
                self._cpu = _open_cpu(self._program)


# Numba takes half a second to import, which a command that normalises nothing should not wait for.
def _open_cpu(program: Program) -> Backend:
    from playmill.normalize.cpu import CpuBackend

    return CpuBackend(program)
