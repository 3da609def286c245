import os
import sys
import webbrowser
from functools import partial

from playmill.config.source import SettingsSource
from playmill_cli.output import Output


def serve_ui(source: SettingsSource, port: int, output: Output, *, browser: bool) -> None:
    def announce(url: str) -> None:
        output.say(f"The UI is at {url}", "bold")
        output.answer({"url": url})
        output.note(f"Watching {captures}. Ctrl-C stops.")
        # With no desktop, Python would start a text browser in this terminal.
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
            webbrowser.open(url)

    captures = source.load().captures
    output.note("Starting Dagster…")
    from playmill_assets.server import serve

    serve(source, port, announce, partial(output.note, style="red"))
