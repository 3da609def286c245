"""Makes sure that Ctrl-C arrives."""

import _thread
import sys
import threading

_AGAIN_AFTER_SECONDS = 0.05


def repeat_lost_interrupts() -> None:
    """Raises a KeyboardInterrupt again if Python has swallowed it.

    Python ignores any exception in a finaliser or a weak reference's callback, and Dagster runs many as it starts.
    """

    def report(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(_AGAIN_AFTER_SECONDS, _thread.interrupt_main).start()
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = report
