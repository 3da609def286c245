"""Connects to the scheduler that the settings name, and checks its cluster."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from distributed import Client, Security

from playmill.config.settings import Settings
from playmill.model.errors import PlaymillError, SettingsError
from playmill.runtime.cluster.dask_workers import DaskWorkers
from playmill.runtime.cluster.needs import Needs
from playmill.runtime.cluster.preflight import preflight, some_workers
from playmill.runtime.progress import Progress

_DASKS_PREFIX = re.compile(r"^in <.+?>: ")
_CONNECT_SECONDS = 4
_CLOSE_SECONDS = 1
_CHECK_SECONDS = 11
"""From the start. With a command's own start and end, a failure takes under 15 s."""


@contextmanager
def connect(settings: Settings, needs: Needs, progress: Progress) -> Iterator[DaskWorkers]:
    """TLS is set in Dask's own configuration."""
    address, deadline = settings.cluster.address, time.monotonic() + _CHECK_SECONDS
    with _open_client(address) as client:
        try:
            has_gpu, notes = client.sync(preflight, client, needs, settings, deadline)
        except OSError as error:
            raise _unreachable(address, error) from None
        for note in notes:
            progress.note(note)
        with closing(DaskWorkers(client, needs, progress, has_gpu=has_gpu)) as workers:
            yield workers


def require_workers(address: str) -> None:
    deadline = time.monotonic() + _CHECK_SECONDS
    with _open_client(address) as client:
        try:
            client.sync(some_workers, client, address, deadline)
        except OSError as error:
            raise _unreachable(address, error) from None


class _ImpatientClient(Client):
    """Starts and closes within seconds, and leaves no thread, whatever the other end does."""

    def start(self, **options: Any) -> None:
        try:
            # Dask's timeout leaves out its handshake, which a frozen scheduler or a web server's port never ends.
            super().start(**options, callback_timeout=_CONNECT_SECONDS + 1)  # type: ignore[no-untyped-call]
        except BaseException:
            self.close()
            raise

    def close(self, timeout: float = _CLOSE_SECONDS) -> None:
        with suppress(TimeoutError):
            super().close(timeout)  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):  # Dask leaves the thread running if the connection failed or was lost.
            self._loop_runner.stop(timeout)

    def __del__(self) -> None:
        """Dask would close it here, under a lock that it also holds while the next client starts: a deadlock."""


@contextmanager
def _open_client(address: str) -> Iterator[Client]:
    for logger in ("distributed", "distributed.client"):  # Each failure is raised too, and is told once.
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    _require_tls_settings(address)
    try:
        client = _ImpatientClient(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="playmill")
    except (OSError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise _unreachable(address, error) from None
    with closing(client):
        yield client


def _require_tls_settings(address: str) -> None:
    security = Security()
    try:
        has_certificate = security.get_connection_args("client")["ssl_context"] is not None
    except OSError as error:  # It does not name the file.
        files = {security.get_tls_config_for_role("client")[name] for name in ("ca_file", "cert", "key")}
        named = ", ".join(sorted(file for file in files if file and "\n" not in file))  # A key may stand in place.
        raise SettingsError(f"Dask's TLS settings cannot be loaded ({error}): check {named or 'them'}.") from None
    if address.startswith("tls://") and not has_certificate:
        raise SettingsError(f"{address} needs TLS settings: set distributed.comm.tls in Dask's configuration.")


def _unreachable(address: str, error: Exception) -> PlaymillError:
    last = error.__cause__ or error  # Dask tries until its time is up, which may cut the last try short.
    cause = "it timed out" if isinstance(last, TimeoutError) else _DASKS_PREFIX.sub("", str(last)).rstrip(".")
    return PlaymillError(
        f"The Dask scheduler {address} cannot be reached ({cause}): check that it is running, "
        "and that cluster.address and Dask's TLS settings match it, or remove the setting to build on this machine."
    )
