"""Connects to the scheduler that the settings name, and checks its workers before any work starts."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from distributed import Client, Security

from playmill.cluster.dask_workers import DaskWorkers
from playmill.cluster.preflight import Needs, preflight, some_workers
from playmill.config.settings import Settings
from playmill.model.errors import PlaymillError, SettingsError
from playmill.runtime.progress import Progress
from playmill.storage.store import Store

_DASKS_PREFIX = re.compile(r"^in <.+?>: ")
_CONNECT_SECONDS = 4
_CLOSE_SECONDS = 1
_CHECK_SECONDS = 11
"""The time allowed for connecting and checking together, so that a command which fails does so within 15 s."""


@contextmanager
def connect(settings: Settings, progress: Progress) -> Iterator[DaskWorkers]:
    """Connects and checks the cluster, and yields its workers. TLS is set in Dask's own configuration."""
    with Store(settings.store).staging() as meeting_place:
        needs = Needs.of(settings, meeting_place)
        check = replace(needs, recording=None).first_unmet  # That file may have changed by the time a task starts.
        with _checked_client(settings.cluster.address, preflight, needs, settings) as (client, (has_gpu, notes)):
            for note in notes:
                progress.note(note)
            with closing(DaskWorkers(client, check, progress, has_gpu=has_gpu)) as workers:
                yield workers


def require_workers(address: str) -> None:
    """Raises unless the scheduler answers and has a worker."""
    with _checked_client(address, some_workers, address):
        pass


class _ImpatientClient(Client):
    """A Dask client that starts and closes within seconds, and leaves no thread behind, even if the scheduler hangs."""

    def start(self, **options: Any) -> None:
        try:
            # Dask's own timeout does not cover its handshake, which a frozen scheduler or a web server never finishes.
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
        """Does nothing. Dask's finaliser takes a lock that is held while another client starts, and can deadlock."""


@contextmanager
def _checked_client(address: str, check: Callable[..., Any], *arguments: Any) -> Iterator[tuple[Client, Any]]:
    """Connects, and awaits `check(client, *arguments, deadline)`. Yields the client and the check's result."""
    deadline = time.monotonic() + _CHECK_SECONDS
    for logger in ("distributed", "distributed.client"):  # Dask would log each failure that it also raises.
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    _require_tls_settings(address)
    try:
        client = _ImpatientClient(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="playmill")
    except (OSError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise _unreachable(address, error) from None
    with closing(client):
        try:
            result = client.sync(check, client, *arguments, deadline)
        except OSError as error:
            raise _unreachable(address, error) from None
        yield client, result


def _require_tls_settings(address: str) -> None:
    security = Security()
    try:
        has_certificate = security.get_connection_args("client")["ssl_context"] is not None
    except OSError as error:  # The error does not name the file.
        files = {security.get_tls_config_for_role("client")[name] for name in ("ca_file", "cert", "key")}
        # A setting with a line break holds the key itself in place of its path, and must not be shown.
        named = ", ".join(sorted(file for file in files if file and "\n" not in file))
        raise SettingsError(f"Dask's TLS settings cannot be loaded ({error}): check {named or 'them'}.") from None
    if address.startswith("tls://") and not has_certificate:
        raise SettingsError(f"{address} needs TLS settings: set distributed.comm.tls in Dask's configuration.")


def _unreachable(address: str, error: Exception) -> PlaymillError:
    last = error.__cause__ or error  # Dask retries until it times out, and chains the last attempt's error.
    cause = "it timed out" if isinstance(last, TimeoutError) else _DASKS_PREFIX.sub("", str(last)).rstrip(".")
    return PlaymillError(
        f"The Dask scheduler {address} cannot be reached ({cause}): check that it is running, "
        "and that cluster.address and Dask's TLS settings match it, or remove the setting to build on this machine."
    )
