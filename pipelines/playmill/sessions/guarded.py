"""Keeps one file that kills its reader, by a crash or by taking all the memory, from stopping every run.

A marker says that a file is being read. If one is still there from before, that run died, perhaps of this file.
So the file is tried once more in a process of its own, and reported if that dies too.
"""

import pickle
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from playmill.captures.catalog import Fingerprint
from playmill.captures.scan import Capture
from playmill.errors import PlaymillError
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
                marker.unlink(missing_ok=True)  # A cluster may run this task twice at once.
        marker.touch()
    result = _in_a_process(store, settings, capture, advance)
    if result != _DIED:
        marker.unlink(missing_ok=True)
    return result


def _in_a_process(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Fingerprint | Postponed:
    with store.staging() as folder:
        job = folder / "job.pickle"
        job.write_bytes(pickle.dumps((store, settings, capture)))
        command = [sys.executable, "-P", "-m", __name__, str(job)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    time.sleep(0.1)
                    advance(0)  # This is how a task hears that it should stop.
            finally:
                process.kill()
        result: Fingerprint | Postponed | Exception = _DIED if process.returncode else pickle.loads(job.read_bytes())
    advance(capture.stamp.size)
    if isinstance(result, Exception):
        raise result
    return result


def _main(job: Path) -> None:
    """The answer takes the job's place."""
    store, settings, capture = pickle.loads(job.read_bytes())
    try:
        job.write_bytes(pickle.dumps(ingest(store, settings, capture, lambda _: None)))
    except (OSError, PlaymillError) as error:
        job.write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
