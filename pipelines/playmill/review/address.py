"""Where the review page is, for those who link to it and should not pay for importing it."""

import os

HOST, DEFAULT_PORT = "127.0.0.1", 3100
URL_VARIABLE = "PLAYMILL_REVIEW_URL"
"""How `playmill ui` tells its runs where it serves the page."""


def url_of(port: int) -> str:
    return f"http://{HOST}:{port}/"


def review_url() -> str:
    return os.environ.get(URL_VARIABLE) or url_of(DEFAULT_PORT)
