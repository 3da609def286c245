"""Opens Dagster's UI or the review page in the user's browser."""

import atexit
import html
import os
import sys
import tempfile
import threading
import webbrowser
from pathlib import Path

_BROWSER_START_SECONDS = 120


def open_browser(link: str) -> None:
    """Opens `link` in the browser. Does nothing on Linux without a desktop.

    The link holds a secret token, and every user can read a process's arguments. So the browser is given a private,
    temporary HTML file that redirects to the link.
    """
    # With no desktop, Python would start a text browser in this terminal.
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        return
    # Ubuntu's browsers are snaps, which can read neither /tmp nor a hidden folder.
    folder = tempfile.TemporaryDirectory(prefix="playmill-link-", dir=Path.home(), ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    removal = threading.Timer(_BROWSER_START_SECONDS, folder.cleanup)
    removal.daemon = True
    removal.start()
    file = Path(folder.name, "open.html")
    file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">', "utf-8")
    webbrowser.open(file.as_uri())
