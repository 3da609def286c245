"""Starts the process that does a build, passes on its events, and stops it if the caller is interrupted.

A build imports Dagster, patches it, takes over Ctrl-C, tunes the interpreter, runs the user's files and holds locks.
None of that belongs in a notebook's kernel, and a decoder that crashes must not take the kernel with it. So the build
has a process of its own, which runs the code of `playmill run`. Its side of the pipes is `playmill_cli.relay`.

The request is one line of JSON on stdin. Anything more there, or the pipe's end, tells the process to stop. Each event
is a line on stdout: `EVENT_MARK`, and then a JSON list of the event's name and arguments.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

from playmill.model.errors import PlaymillError
from playmill.runtime.user_files import IS_LOADING

EVENT_MARK = "\x1e"
Event = list[Any]
_MODULE = "playmill_cli.relay"
_SECONDS_TO_STOP = 20
_POLL_SECONDS = 0.2


@contextmanager
def build_process(request: Mapping[str, Any]) -> Iterator[Iterator[Event]]:
    """Starts a build, and yields its events. The process has ended by the time that the block is left.

    A line that the process prints is the event `["print", line]`. The last event is `["exit", code]`.
    """
    if IS_LOADING.get():  # The new build would wait for ever for the lock that the outer one holds.
        raise PlaymillError(
            "playmill.build was called by a file that the build runs for a column or a recipe. "
            'Put that call under `if __name__ == "__main__":`, or move the function to a file of its own.'
        )
    process = _start()
    assert process.stdin
    lines = queue.SimpleQueue[str | None]()
    try:
        for pipe in (process.stdout, process.stderr):
            threading.Thread(target=_read, args=(pipe, lines), name="playmill-build", daemon=True).start()
        with suppress(OSError):  # If the process has died already, its exit code says so.
            print(json.dumps(request), file=process.stdin, flush=True)
        yield _events(process, lines)
    finally:
        _stop(process)


def _start() -> subprocess.Popen[str]:
    # The caller's import path finds the same playmill, and the same modules for columns and recipes.
    import_path = os.pathsep.join(each or os.curdir for each in sys.path if isinstance(each, str))
    environment = {"PYTHONPATH": import_path, "PYTHONIOENCODING": "utf-8:backslashreplace"}
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", _MODULE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        encoding="utf-8",
        errors="replace",
        # These keep the caller's Ctrl-C from the process, which a second interrupt would stop in mid-cleanup.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _read(pipe: IO[str], lines: queue.SimpleQueue[str | None]) -> None:
    with pipe:
        for line in pipe:
            lines.put(line)
    lines.put(None)


def _events(process: subprocess.Popen[str], lines: queue.SimpleQueue[str | None]) -> Iterator[Event]:
    open_pipes = 2
    while open_pipes:
        has_ended = process.poll() is not None
        try:
            line = lines.get(timeout=1 if has_ended else _POLL_SECONDS)  # On Windows, Ctrl-C needs a timeout.
        except queue.Empty:
            if has_ended:  # A process that a column's function started may keep the pipes open.
                break
            continue
        if line is None:
            open_pipes -= 1
        elif line.startswith(EVENT_MARK) and line.endswith("]\n"):
            yield json.loads(line.removeprefix(EVENT_MARK))
        else:
            yield ["print", line.removesuffix("\n")]
    yield ["exit", process.wait()]


def _stop(process: subprocess.Popen[str]) -> None:
    """Asks the process to stop, and kills it if it is slow to, or at a second interrupt. A store survives either."""
    assert process.stdin
    try:
        # Closing is not enough, since a process that the caller forked meanwhile has the pipe too.
        with suppress(OSError), process.stdin:
            if process.poll() is None:
                process.stdin.write("\n")
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_STOP)
    finally:
        process.kill()
        process.wait()
