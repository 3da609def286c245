"""The task that reads one recording, on whichever machine."""

import socket
import time
from typing import NamedTuple

from playmill.captures.catalog import Fingerprint
from playmill.captures.scan import Capture
from playmill.errors import PlaymillError
from playmill.progress import Advance
from playmill.sessions.guarded import guarded_ingest
from playmill.sessions.ingest import Postponed
from playmill.settings import Settings
from playmill.store import Store


class Attempt(NamedTuple):
    result: Fingerprint | Postponed
    seconds: float
    host: str


def read_recording(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Attempt:
    started = time.perf_counter()
    result = guarded_ingest(store, settings, capture, advance)
    return Attempt(result, time.perf_counter() - started, socket.gethostname())


def require_sound_worker(store: Store, settings: Settings, capture: Capture, attempt: Attempt) -> None:
    """A worker that has lost its mount blames each file, and the version would lack them all. So try one here."""
    if isinstance(attempt.result, Postponed) and isinstance(
        guarded_ingest(store, settings, capture, lambda _: None), Fingerprint
    ):
        raise PlaymillError(
            f"A Dask worker on {attempt.host} cannot read {capture.location}, though this machine can: "
            "check that worker's mounts, its user and its memory, and run again to go on from here."
        )
