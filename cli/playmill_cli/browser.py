"""Opens one of our pages."""

import os
import sys
import webbrowser


def open_browser(url: str) -> None:
    # With no desktop, Python would start a text browser in this terminal.
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        webbrowser.open(url)
