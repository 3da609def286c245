"""Serves the review page and Dagster's UI on 127.0.0.1, and keeps other web sites and other users out of them.

Other users lack the token, which a browser gets from the printed link and then keeps in a cookie. Another site cannot
read that cookie, but can make the browser send it, so the guard also checks which page made each request.
"""

import hashlib
import hmac
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from playmill.model.errors import SettingsError
from playmill.review.address import HOST, token_for

_LOCAL_NAMES = (HOST, "localhost", "[::1]")
_COOKIE_SECONDS = 30 * 24 * 3600
_NO_EMBEDDING = {"content-security-policy": "frame-ancestors 'none'", "cross-origin-resource-policy": "same-origin"}
_NO_TOKEN = "Open the link that `playmill ui` or `playmill review` printed for this project, with its token."
_OTHER_SITE = (
    "playmill takes no requests from other sites. Behind a proxy, give the address that you open as ui.url for "
    "Dagster's UI, or as ui.review_url for the review page."
)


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


class Guard:
    """ASGI middleware that refuses requests that lack the token or come from another site, and forbids embedding.

    `url` is the address at which the user opens the application. Other sites may still link to it, so no GET request to
    it may change anything.
    """

    def __init__(self, app: ASGIApp, token: str, url: str) -> None:
        self._app, self._token, self._url = app, token, urlsplit(url)
        # All ports of a host share their cookies, so each project names its own.
        self._cookie = f"playmill-{hashlib.sha256(token.encode()).hexdigest()[:12]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unembeddable(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _NO_EMBEDDING.items():
                    MutableHeaders(scope=message).append(name, value)
            await send(message)

        await self._handler_of(HTTPConnection(scope))(scope, receive, send_unembeddable)

    def _handler_of(self, request: HTTPConnection) -> ASGIApp:
        if self._is_from_another_site(request):
            return _refusal(request, _OTHER_SITE)
        if request.scope.get("method") == "GET" and self._is_token(request.query_params.get("token", "")):
            return self._sign_in(request)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(self._cookie, "")) or self._is_token(bearer):
            return self._app
        return _refusal(request, _NO_TOKEN)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self._token.encode())

    def _is_from_another_site(self, request: HTTPConnection) -> bool:
        """Tells whether the Host, Origin or Sec-Fetch headers show that another site made the request.

        Another port counts as another site. Following a link from one is allowed, and gives False.
        """
        headers = request.headers
        host = headers.get("host", "")
        # A site can point its own name at 127.0.0.1. The port may be any, for the sake of `ssh -L`.
        if _without_port(host) not in (*_LOCAL_NAMES, _without_port(self._url.netloc)):
            return True
        if headers.get("origin") not in (None, f"http://{host}", f"{self._url.scheme}://{self._url.netloc}"):
            return True
        # Browsers send no Origin for a picture, a script or a frame.
        is_foreign = headers.get("sec-fetch-site") in ("same-site", "cross-site")
        return is_foreign and headers.get("sec-fetch-dest") != "document"

    def _sign_in(self, request: HTTPConnection) -> Response:
        """Returns a redirect that stores the token in a cookie, and leads to the same address without the token."""
        query = request.url.remove_query_params("token").query
        path = quote("/" + request.scope["path"].lstrip("/"))
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        # A strict cookie would be withheld after this redirect, when the link was opened from a file or a site.
        response.set_cookie(
            self._cookie,
            self._token,
            _COOKIE_SECONDS,
            secure=self._url.scheme == "https",
            httponly=True,
            samesite="lax",
        )
        return response


def _without_port(host: str) -> str:
    name, _, port = host.rpartition(":")
    return name if port.isdigit() else host


def _refusal(request: HTTPConnection, reason: str) -> ASGIApp:
    if request.scope["type"] == "websocket":
        return WebSocketClose()
    if "text/html" in request.headers.get("accept", ""):
        return PlainTextResponse(reason, 403)
    return JSONResponse({"error": reason}, 403)
