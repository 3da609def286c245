"""Processes that a test starts on 127.0.0.1, and waits for."""

import re
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

USERS_BROWSERS = []
"""Playwright contexts that open the first link of each playmill server, as its user would."""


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
        time.sleep(0.1)
    return result


def heed_ctrl_c():
    """Restores Ctrl-C in a child, as its `preexec_fn`. Background jobs ignore SIGINT, and pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def serving(command, port, *, signing_in=True, **options):
    """Runs a server until the block ends, and checks that Ctrl-C leaves none of its processes.

    The server's `links` are the addresses that it printed, if it is a playmill command.
    """
    with (
        tempfile.NamedTemporaryFile() as printed,
        _running([str(part) for part in command], stdout=printed, **options) as server,
    ):

        def is_ready():
            server.links = re.findall(r'(?: is at |"(?:url|review)": ")([^\s"]+)', Path(printed.name).read_text())
            return listening(port) and len(server.links) >= links_printed

        links_printed = ("playmill_cli" in command) * (1 if "review" in command else 2)
        wait_for(lambda: is_ready() or server.poll() is not None)
        assert server.poll() is None, "the server stopped"
        for browser in USERS_BROWSERS if signing_in and server.links else []:
            browser.request.get(server.links[0], max_redirects=0)  # This shares the browser's cookies.
        yield server


@contextmanager
def _running(command, **options):
    server = psutil.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=heed_ctrl_c, **options)
    try:
        yield server
    finally:
        family = [server, *server.children(recursive=True)] if server.poll() is None else []
        if family:
            server.send_signal(signal.SIGINT)
        left = [each for each in psutil.wait_procs(family, timeout=60)[1] if each.status() != psutil.STATUS_ZOMBIE]
        for process in left:
            process.kill()
    assert not left
