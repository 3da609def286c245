"""Preloaded by a worker, which then dies, fails or waits at a chosen moment. A file in its folder sets the wire."""

import errno
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

_inside = threading.local()


def dask_setup(worker):
    wire, tripped = Path(f"{worker.name}.wire"), Path(f"{worker.name}.tripped")

    def hook(event, arguments):
        if event not in ("open", "os.rename") or getattr(_inside, "hook", False):
            return
        _inside.hook = True
        try:
            set_for = json.loads(wire.read_text()) if wire.exists() else {}
            if event == set_for.get("event") and set_for["path"] in str(arguments[:2]):
                tripped.touch()
                if set_for["action"] == "die":
                    os.kill(os.getpid(), signal.SIGKILL)
                if set_for["action"] == "fail":
                    raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(arguments[0]))
                while wire.exists():
                    time.sleep(0.02)
        finally:
            _inside.hook = False

    sys.addaudithook(hook)
