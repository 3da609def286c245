"""Opens the back end that the settings ask for."""

from playmill.errors import SettingsError
from playmill.normalize.backend import Backend, Device, why_no_gpu
from playmill.normalize.program import Program
from playmill.settings import Settings


def require_device(settings: Settings) -> None:
    if settings.device == "cuda" and (missing := why_no_gpu()):
        raise SettingsError(f"device=cuda needs a GPU, but {missing}, or set device=cpu.")


def open_backend(program: Program, settings: Settings, callers: int) -> tuple[Backend, Device]:
    # Numba and CuPy each take about half a second to import, and only one of them is needed.
    if settings.device == "cpu" or why_no_gpu():
        require_device(settings)
        from playmill.normalize.cpu import CpuBackend

        return CpuBackend(program), "cpu"

    from playmill.normalize.gpu import GpuBackend, least_memory

    memory_bytes = int(settings.gpu_memory_mb * 1e6)
    if memory_bytes < least_memory(program):
        raise SettingsError(
            f"gpu_memory_mb={settings.gpu_memory_mb:g} is too little for frames of this size: "
            f"give at least {least_memory(program) // 10**6 + 1}, or set device=cpu."
        )
    return GpuBackend(program, memory_bytes, callers), "cuda"
