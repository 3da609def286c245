"""Runs `playmill`, and signals its process group just before a chosen change to the store.

    python signalled.py STORE SIGNAL PHASE NUMBER ARGUMENTS...

If that change never comes, the last line of stdout counts each phase's changes.
"""

import atexit
import json
import os
import signal
import sys
import threading
from collections import Counter

from playmill_cli.main import main

# The first of these that is anywhere in the call stack names the phase.
PHASES = {
    "playmill_cli.commands.upkeep": "gc",
    "playmill_assets.instance.open_instance": "history",
    "playmill.publishing.publish": "publish",
    "playmill.pipeline.stages.tidy": "publish",
    "playmill.publishing.conversion": "convert",
    "playmill.publishing.shards": "shards",
    "playmill.merge.merged_set": "merge",
    "playmill.merge.findings": "merge",
    "playmill.quality.audit": "merge",
    "playmill.sessions.intake": "ingest",
    "playmill.sessions.ingest": "ingest",
}
CHANGES = {"os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir", "sqlite3.connect"}


def phase_of(frame):
    callers = set()
    while frame:
        module = frame.f_globals.get("__name__")
        callers |= {module, f"{module}.{frame.f_code.co_name}"}
        frame = frame.f_back
    return next((phase for caller, phase in PHASES.items() if caller in callers), "bookkeeping")


def watch(store, signal_name, phase, number):
    counts, counting = Counter(), threading.RLock()

    def hook(event, arguments):
        if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            in_rmtree = event in ("os.remove", "os.rmdir") and arguments[1] != -1  # It gives bare names.
            if in_rmtree or store in str(arguments[0]):
                with counting:
                    counts[found := phase_of(sys._getframe())] += 1
                    if (found, counts[found]) == (phase, int(number)):
                        os.killpg(os.getpid(), signal.Signals[signal_name])

    sys.addaudithook(hook)
    atexit.register(lambda: print(json.dumps(counts)))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
    watch(*sys.argv[1:5])
    del sys.argv[1:5]
    main()
