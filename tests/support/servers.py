"""Processes that a test starts on 127.0.0.1, and waits for."""

import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return result


def heed_ctrl_c():
    """For `preexec_fn`: a shell ignores SIGINT in background jobs, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def serving(command, port, **options):
    """Run a server until the block ends, and check that Ctrl-C leaves none of its processes."""
    server = psutil.Popen(
        [str(part) for part in command],
        stdin=subprocess.DEVNULL,
        preexec_fn=heed_ctrl_c,
        **options,
    )
    try:
        wait_for(lambda: listening(port) or server.poll() is not None)
        assert server.poll() is None, "the server stopped"
        yield server
    finally:
        family = [server, *server.children(recursive=True)] if server.poll() is None else []
        if family:
            server.send_signal(signal.SIGINT)
        left = [each for each in psutil.wait_procs(family, timeout=60)[1] if each.status() != psutil.STATUS_ZOMBIE]
        for process in left:
            process.kill()
    assert not left
