"""Keeps one file that kills its reader, by a crash or by taking all the memory, from stopping every run.

A marker says that a file is being read. If one is still there from before, that run died, perhaps of this file.
So the file is tried once more in a process of its own, and reported if that dies too.
"""

import pickle
import subprocess
import sys
from contextlib import suppress

from playmill.captures.catalog import Fingerprint
from playmill.captures.scan import Capture
from playmill.progress import Advance
from playmill.records import content_name
from playmill.sessions.ingest import Postponed, ingest
from playmill.settings import Settings
from playmill.store import Store

_DIED = Postponed("the process that read it died twice, by a crash or for lack of memory. Add it to exclude.")


def guarded_ingest(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Fingerprint | Postponed:
    marker = store.being_read / content_name(capture.path, capture.stamp)
    if not marker.exists():
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        with suppress(MemoryError):
            try:
                return ingest(store, settings, capture, advance)
            finally:
                marker.unlink()
        marker.touch()
    result = _in_a_process(store, settings, capture, advance)
    if result != _DIED:
        marker.unlink()
    return result


def _in_a_process(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Fingerprint | Postponed:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], **pipes) as process:  # type: ignore[call-overload]
        try:
            job: bytes | None = pickle.dumps((store, settings, capture))
            while True:
                with suppress(subprocess.TimeoutExpired):
                    answer, _ = process.communicate(job, timeout=0.2)
                    break
                job = None
                advance(0)  # This is how a task hears that it should stop.
        finally:
            process.kill()
    advance(capture.stamp.size)
    result: Fingerprint | Postponed | OSError = _DIED if process.returncode else pickle.loads(answer)
    if isinstance(result, OSError):
        raise result
    return result


def _main() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # Another package's reader may print.
    store, settings, capture = pickle.load(sys.stdin.buffer)
    try:
        pickle.dump(ingest(store, settings, capture, lambda _: None), answers)
    except OSError as error:
        pickle.dump(error, answers)
    answers.flush()


if __name__ == "__main__":
    _main()
