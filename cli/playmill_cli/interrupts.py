"""Makes sure that Ctrl-C stops the program, even if it comes at a moment when Python ignores exceptions."""

import _thread
import sys
import threading

_AGAIN_AFTER_SECONDS = 0.05


def repeat_lost_interrupts() -> None:
    """Installs a hook that raises KeyboardInterrupt again, a moment later, whenever Python has swallowed one.

    Python ignores any exception in a finaliser or a weak reference's callback, and Dagster runs many as it starts.
    """

    def report(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(_AGAIN_AFTER_SECONDS, _thread.interrupt_main).start()
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = report
