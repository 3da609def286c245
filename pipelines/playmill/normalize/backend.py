"""Chooses the device, and says what a back end does."""

from collections.abc import Generator
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from playmill.normalize.picks import Picks

Device = Literal["cpu", "cuda"]


class Backend(Protocol):
    def stream(self, picks: Picks) -> Generator[NDArray[Any], None, None]:
        """The normalised observations in order, a chunk at a time. Threads may call this side by side.

        Each chunk's memory is used again for a later one.
        """


def why_no_gpu() -> str | None:
    """What is missing, or None where CuPy sees a card."""
    try:
        import cupy
    except ImportError as error:
        if error.name != "cupy":
            return "CuPy is installed but cannot be loaded. Check that its CUDA version suits the driver"
        return 'CuPy is not installed. In the clone, run pip install ".[cuda13]" (or ".[cuda12]")'
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"CuPy finds no NVIDIA card with a working driver ({error})"
    return None
