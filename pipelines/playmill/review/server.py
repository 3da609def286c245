"""Serves the review page on 127.0.0.1."""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pydantic_core
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from playmill.config.settings import Settings
from playmill.model.errors import PlaymillError, SettingsError, sentence
from playmill.review.address import DEFAULT_PORT, path_prefix, url_of
from playmill.review.hosting import hosting, listen
from playmill.review.report import as_json, page
from playmill.review.reviewing import Reviewing

_PORTS_TRIED = 20
_HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}


def review_app(reviewing: Reviewing, prefix: str) -> Starlette:
    async def show_page(_: Request) -> Response:
        return HTMLResponse(page(), headers=_HEADERS)

    async def answer(request: Request) -> Response:
        name, body = request.path_params["name"], await request.body()
        handle = reviewing.change if request.method == "POST" else reviewing.answer
        try:
            given = pydantic_core.from_json(body) if request.method == "POST" else request.query_params
        except ValueError:
            return _json({"error": "The request is not JSON."}, 400)
        return await run_in_threadpool(_answered, handle, name, given)

    routes = [Route("/", show_page), Route("/api/{name}", answer, methods=["GET", "POST"])]
    return Starlette(routes=[Mount(prefix, routes=routes)])


def _answered(handle: Callable[[str, Mapping[str, Any]], object], name: str, given: Mapping[str, Any]) -> Response:
    try:
        return _json(handle(name, given))
    except (PlaymillError, OSError) as error:
        return _json({"error": sentence(error)}, 400 if isinstance(error, SettingsError) else 409)


def _json(answer: object, status: int = 200) -> Response:
    return Response(as_json(answer), status, _HEADERS, "application/json")


def listen_on_usual_port(avoid: int | None = None) -> socket.socket:
    """Listens on the review page's usual port, or else on the next that is free, so that a restart keeps its links."""
    for port in range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TRIED):
        if port != avoid:
            with suppress(SettingsError):
                return listen(port)
    return listen(0)


@contextmanager
def serving(reviewing: Reviewing, listener: socket.socket, settings: Settings) -> Iterator[str]:
    """Serves the review page on a thread until the block ends, and yields the page's address."""
    url = settings.ui.review_url or url_of(listener.getsockname()[1])
    with hosting(review_app(reviewing, path_prefix(url)), listener, url, settings.store):
        yield url
