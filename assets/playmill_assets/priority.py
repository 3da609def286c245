"""Work that nobody asked for at this moment leaves the machine to the game."""

import sys

import psutil


def lower_priority() -> None:
    """For this process, or on Linux this thread, and the threads that it starts from now on."""
    process = psutil.Process()
    if sys.platform == "win32":
        process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        process.ionice(psutil.IOPRIO_LOW)
    else:  # On Linux, the disk's priority follows.
        process.nice(max(process.nice(), 15))
