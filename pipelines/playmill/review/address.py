"""Gives the addresses of playmill's pages. Code that only links to them then need not import a web server."""

import os
from urllib.parse import urlsplit

HOST, DEFAULT_PORT = "127.0.0.1", 3100
URL_VARIABLE = "PLAYMILL_REVIEW_URL"
"""How `playmill ui` tells its runs where it serves the review page."""


def url_of(port: int) -> str:
    return f"http://{HOST}:{port}/"


def review_url() -> str:
    """Returns the review page's address without its token, so that it is safe to store."""
    return os.environ.get(URL_VARIABLE) or url_of(DEFAULT_PORT)


def path_prefix(url: str) -> str:
    """Returns the path under which a page is served, such as `/playmill`, or nothing if it is at the root."""
    return urlsplit(url).path.rstrip("/")
