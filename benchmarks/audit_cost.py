"""`playmill run`, which then prints the share of its CPU time that went to the audits.

A difference between two runs would be lost in their noise.
"""

import atexit
import threading
import time
from collections.abc import Callable
from typing import Any

from playmill.merge import samples
from playmill.quality import audit, judging
from playmill.sessions import sink
from playmill_cli.main import main

_spent: list[float] = []
_thread = threading.local()


def _timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        if getattr(_thread, "is_timing", False):  # One timed function may call another.
            return function(*arguments, **options)
        started, _thread.is_timing = time.thread_time(), True
        try:
            return function(*arguments, **options)
        finally:
            _thread.is_timing = False
            _spent.append(time.thread_time() - started)

    return call


if __name__ == "__main__":
    for module, name in (
        (sink, "thumbnails"),
        (audit, "profile_of"),
        (audit, "judge_game"),
        (judging, "_judge"),
        (audit, "scenes"),
        (samples, "Repeats"),
        (audit.Audit, "findings"),
    ):
        setattr(module, name, _timed(getattr(module, name)))
    atexit.register(lambda: print(sum(_spent) / (time.process_time() - sum(_spent))))
    main()
