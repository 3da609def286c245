"""Serves the review page on 127.0.0.1."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pydantic_core
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from playmill.model.errors import PlaymillError, SettingsError, sentence
from playmill.review.address import DEFAULT_PORT, HOST, url_of
from playmill.review.report import as_json, page
from playmill.review.reviewing import Reviewing

_OUR_HEADER = "x-playmill"
"""A browser lets another site send a header of its own only if the server agrees, which this one never does."""
_HEADERS = {
    "content-security-policy": "frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def review_app(reviewing: Reviewing) -> Starlette:
    async def show_page(_: Request) -> Response:
        return HTMLResponse(page(), headers=_HEADERS)

    async def answer(request: Request) -> Response:
        if _OUR_HEADER not in request.headers:
            return _json({"error": "Only the review page may ask this."}, 403)
        name, body = request.path_params["name"], await request.body()
        handle = reviewing.change if request.method == "POST" else reviewing.answer
        try:
            given = pydantic_core.from_json(body) if request.method == "POST" else request.query_params
        except ValueError:
            return _json({"error": "The request is not JSON."}, 400)
        return await run_in_threadpool(_answered, handle, name, given)

    # The check of the host keeps out a site whose own name has been pointed at 127.0.0.1.
    return Starlette(
        routes=[Route("/", show_page), Route("/api/{name}", answer, methods=["GET", "POST"])],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"], www_redirect=False)],
    )


def _answered(handle: Callable[[str, Mapping[str, Any]], object], name: str, given: Mapping[str, Any]) -> Response:
    try:
        return _json(handle(name, given))
    except (PlaymillError, OSError) as error:
        return _json({"error": sentence(error)}, 400 if isinstance(error, SettingsError) else 409)


def _json(answer: object, status: int = 200) -> Response:
    return Response(as_json(answer), status, _HEADERS, "application/json")


def listen(port: int | None, avoid: int | None = None) -> socket.socket:
    """Without a port, on the usual one, or else on any that is free."""
    try:
        return socket.create_server((HOST, port or (0 if avoid == DEFAULT_PORT else DEFAULT_PORT)))
    except OSError as error:
        if port:
            raise SettingsError(f"Port {port} is in use or forbidden: choose another with --port.") from error
        return socket.create_server((HOST, 0))


@contextmanager
def serving(reviewing: Reviewing, listener: socket.socket) -> Iterator[str]:
    """On a thread, until the block ends. Gives the page's address."""
    config = uvicorn.Config(review_app(reviewing), log_config=None, log_level="error", ws="none", lifespan="off")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield url_of(listener.getsockname()[1])
    finally:
        server.should_exit = server.force_exit = True
        thread.join(timeout=5)
