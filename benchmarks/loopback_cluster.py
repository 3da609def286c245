"""A real Dask cluster on 127.0.0.1, started with Dask's own commands. The tests use it too."""

import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import distributed
import psutil

_HOST = "127.0.0.1"
_START_SECONDS = 90


class LoopbackCluster(ExitStack):
    """Leaving the block kills the processes that it started."""

    def __init__(self, folder: Path, flags: Sequence[object] = (), protocol: str = "tcp") -> None:
        """Every process gets `flags`. Their logs go into `folder`."""
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        with socket.create_server((_HOST, 0)) as first, socket.create_server((_HOST, 0)) as second:
            port, dashboard_port = first.getsockname()[1], second.getsockname()[1]
        self.address, self.dashboard = f"{protocol}://{_HOST}:{port}", f"http://{_HOST}:{dashboard_port}/status"
        self.processes: dict[str, psutil.Popen] = {}
        self._folder, self._flags = folder, ["--host", _HOST, "--protocol", protocol, *flags]
        self._start("scheduler", ["scheduler", "--port", port, "--dashboard-address", f"{_HOST}:{dashboard_port}"])

    @cached_property
    def client(self) -> distributed.Client:
        return self.enter_context(distributed.Client(self.address, timeout=_START_SECONDS, set_as_default=False))

    def add_workers(self, *names: str, flags: Sequence[object] = (), **options: Any) -> None:
        """With one thread each, and no nanny to start them again."""
        for name in names:
            own = ["--name", name, "--nthreads", 1, "--no-nanny", "--local-directory", self._folder]
            self._start(name, ["worker", self.address, *own, "--dashboard-address", f"{_HOST}:0", *flags], **options)
        deadline = time.monotonic() + _START_SECONDS
        while not self.workers().keys() >= set(names):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{names} did not start: their logs in {self._folder} say why")
            time.sleep(0.1)

    def workers(self) -> Mapping[str, str]:
        """Their addresses, by name."""
        return {each["name"]: address for address, each in self.client.scheduler_info(-1)["workers"].items()}

    def kill(self, name: str) -> None:
        with suppress(psutil.NoSuchProcess):
            self.processes[name].kill()
        self.processes[name].wait()

    def _start(self, name: str, arguments: Sequence[object], **options: Any) -> None:
        command = [Path(sys.executable).with_name("dask"), *arguments, *self._flags]
        with (self._folder / f"{name}.log").open("wb") as log:
            options = {"cwd": self._folder, "stdout": log, "stderr": subprocess.STDOUT} | options
            self.processes[name] = psutil.Popen(list(map(str, command)), **options)
        self.callback(self.kill, name)
