"""Defines the interface of a back end, which normalises frames on one device, and checks whether a GPU is usable."""

import shutil
from collections.abc import Generator
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from playmill.normalize.picks import Picks

Device = Literal["cpu", "cuda"]
_OLDEST_FOR_CUDA_13 = 75


class Backend(Protocol):
    def stream(self, picks: Picks) -> Generator[NDArray[Any], None, None]:
        """Yields the normalised observations in order, a chunk at a time. Threads may call this side by side.

        Each chunk's memory is used again for a later one.
        """

    def fill(self, picks: Picks, out: NDArray[Any]) -> object:
        """Writes the normalised frame for each of `picks` into `out`, which must be C-contiguous."""


class NoGpu(NamedTuple):
    reason: str
    """What is missing and how to get it, as a clause with no full stop."""
    is_fault: bool
    """Whether the GPU's setup is broken. False on a machine that merely has no CuPy or no card."""


def why_no_gpu() -> str | None:
    """Returns what keeps CuPy from using a card, with the remedy, or None if it can use one."""
    return missing.reason if (missing := look_for_gpu()) else None


def look_for_gpu() -> NoGpu | None:
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return NoGpu("CuPy is not installed: install playmill's cuda13 or cuda12 extra", is_fault=False)
        remedy = "install only the one of playmill's cuda13 and cuda12 extras that suits the driver"
        return NoGpu(f"CuPy is installed but cannot be loaded: {remedy}", is_fault=True)
    except Exception as error:  # Importing it makes a folder for its kernels, in the home folder.
        remedy = "name a folder that can be written in CUPY_CACHE_DIR" if isinstance(error, OSError) else "reinstall it"
        return NoGpu(f"CuPy is installed but cannot be loaded ({error}): {remedy}", is_fault=True)
    try:
        cupy.cuda.runtime.getDeviceCount()
        capability = int(cupy.cuda.Device().compute_capability)
    except RuntimeError as error:
        reason = f"CuPy finds no NVIDIA card with a working driver ({error}): install or update the driver"
        return NoGpu(reason, is_fault=shutil.which("nvidia-smi") is not None)
    try:
        major, _ = cupy.cuda.nvrtc.getVersion()  # CuPy's wheel comes without NVRTC, and loads it on first use.
    except (RuntimeError, OSError):
        reason = "CuPy cannot load NVRTC, which compiles the kernel: install playmill's cuda13 or cuda12 extra"
        return NoGpu(reason, is_fault=True)
    if major >= 13 and capability < _OLDEST_FOR_CUDA_13:
        remedy = "uninstall cupy-cuda13x, and install playmill's cuda12 extra"
        return NoGpu(f"CUDA 13 cannot compile for compute capability {capability / 10}: {remedy}", is_fault=True)
    return None
