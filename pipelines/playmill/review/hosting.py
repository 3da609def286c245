"""Serves a web application on 127.0.0.1, behind the guard. Both of playmill's pages are served this way."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from playmill.model.errors import SettingsError
from playmill.review.address import HOST
from playmill.review.guard import Guard
from playmill.review.tokens import token_for


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise SettingsError(f"Port {port} is in use or forbidden: choose another with --port.") from error


@contextmanager
def hosting(app: ASGIApp, listener: socket.socket, url: str, store: Path) -> Iterator[None]:
    """Serves `app` on a thread until the block ends, to those who open it at `url` with the store's token."""
    guarded = Guard(app, token_for(store), url)
    server = uvicorn.Server(uvicorn.Config(guarded, log_config=None, log_level="error", lifespan="off"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True
        thread.join(timeout=5)
