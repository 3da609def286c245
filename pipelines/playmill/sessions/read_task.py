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
from playmill.sessions.session import has_session, session_name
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
    """A worker that has lost a mount would leave its files waiting, and the version would lack them all."""
    if isinstance(attempt.result, Fingerprint):
        if has_session(store, session_name(attempt.result, settings)):
            return
        fault = f"wrote a session that this machine does not see in {store.sessions}: check both machines' mounts"
    elif isinstance(guarded_ingest(store, settings, capture, lambda _: None), Fingerprint):
        fault = (
            f"cannot read {capture.location}, though this machine can: "
            "check that worker's mounts, its user and its memory"
        )
    else:
        return
    raise PlaymillError(f"A Dask worker on {attempt.host} {fault}, and run again to go on from here.")
