"""What a back end does, and whether there is a GPU for one."""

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
    """What is missing and how to get it, as a clause with no full stop. None where CuPy can use a card."""
    try:
        import cupy
    except ImportError as error:
        if error.name != "cupy":
            return (
                "CuPy is installed but cannot be loaded: "
                "install only the one of playmill's cuda13 and cuda12 extras that suits the driver"
            )
        return "CuPy is not installed: install playmill's cuda13 or cuda12 extra"
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"CuPy finds no NVIDIA card with a working driver ({error}): install or update the driver"
    try:
        cupy.cuda.nvrtc.getVersion()  # CuPy's wheel comes without NVRTC, and loads it on first use.
    except RuntimeError:
        return "CuPy cannot load NVRTC, which compiles the kernel: install playmill's cuda13 or cuda12 extra"
    return None
