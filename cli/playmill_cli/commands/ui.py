import os
from functools import partial

from playmill.config.source import SettingsSource
from playmill.review.address import URL_VARIABLE
from playmill.review.reviewing import Reviewing
from playmill.review.server import listen, serving
from playmill.runtime.progress import SILENT
from playmill_cli.browser import open_browser
from playmill_cli.output import Output


def serve_ui(source: SettingsSource, port: int, output: Output, *, browser: bool) -> None:
    """The review page is served too, so that the links to it in Dagster lead somewhere."""

    def announce(url: str) -> None:
        output.say(f"The UI is at {url}", "bold")
        output.say(f"The review page is at {review_url}")
        output.answer({"url": url, "review": review_url})
        output.note(f"Watching {captures}. Ctrl-C stops.")
        if browser:
            open_browser(url)

    captures = source.load().captures
    output.note("Starting Dagster…")
    from playmill_assets.server import serve

    with listen(None, avoid=port) as listener, serving(Reviewing(source, SILENT), listener) as review_url:
        os.environ[URL_VARIABLE] = review_url
        serve(source, port, announce, partial(output.note, style="red"))
