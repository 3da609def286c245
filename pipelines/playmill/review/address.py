"""Gives the addresses of playmill's pages, and the token that opens them. It imports no web server.

The token is derived from a secret in the user's home, since a store may be shared, or lie on a disk without
permissions. So it is the same for both pages and after a restart, and no process has to hand it to another.
"""

import hmac
import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

import filelock

from playmill.model.errors import PlaymillError

HOST, DEFAULT_PORT = "127.0.0.1", 3100
URL_VARIABLE = "PLAYMILL_REVIEW_URL"
"""The environment variable in which `playmill ui` gives its runs the review page's address."""

_SECRET_BYTES = 32


def url_of(port: int) -> str:
    return f"http://{HOST}:{port}/"


def review_url() -> str:
    """Returns the review page's address without its token, so that it is safe to store."""
    return os.environ.get(URL_VARIABLE) or url_of(DEFAULT_PORT)


def path_prefix(url: str) -> str:
    """Returns the path under which a page is served, such as `/playmill`, or nothing if it is at the root."""
    return urlsplit(url).path.rstrip("/")


def token_for(store: Path) -> str:
    return hmac.digest(_users_secret(), os.fsencode(store), "sha256")[:24].hex()


def link_to(url: str, store: Path) -> str:
    """Returns `url` with the store's access token added. It is a secret: keep it out of files, logs and arguments."""
    return f"{url}?token={token_for(store)}"


def _users_secret() -> bytes:
    """Returns the random bytes from which this user's tokens are derived, from a private file in the state folder.

    It writes new ones there if the file is missing or cut short.
    """
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "playmill").expanduser()
    file = folder / "secret"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        with filelock.FileLock(folder / "secret.lock"):
            file.touch(0o600)
            if file.stat().st_size < _SECRET_BYTES:
                file.write_bytes(secrets.token_bytes(_SECRET_BYTES))
            return file.read_bytes()
    except OSError as error:
        raise PlaymillError(
            f"The secret that protects playmill's pages cannot be kept in {folder} ({error.strerror}): "
            "set XDG_STATE_HOME to a folder of your own."
        ) from None
