"""Lets any thread stop the program as Ctrl-C would."""

import _thread
import os
import signal


def interrupt_main_thread() -> None:
    if os.name == "nt":  # There, `os.kill` would end the process at once.
        _thread.interrupt_main()
    else:  # A real signal also wakes a main thread that is waiting for a lock.
        os.kill(os.getpid(), signal.SIGINT)
