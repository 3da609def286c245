"""`playmill ui`: serves Dagster's UI and the review page until Ctrl-C."""

import os
from functools import partial

from playmill.config.source import SettingsSource
from playmill.review.address import URL_VARIABLE, link_to
from playmill.review.server import Reviewing, listen_on_usual_port, serving
from playmill.runtime.progress import SILENT
from playmill_cli.browser import open_browser
from playmill_cli.output import Output


def serve_ui(source: SettingsSource, port: int, output: Output, *, browser: bool) -> None:
    """Serves Dagster's UI on `port` until Ctrl-C, and on another port the review page, to which that UI links."""

    def announce(url: str) -> None:
        link, review_link = link_to(url, settings.store), link_to(review_url, settings.store)
        output.say(f"Dagster's UI is at {link}", "bold")
        output.say(f"The review page is at {review_link}")
        output.answer({"url": link, "review": review_link})
        output.note(f"Watching {settings.captures} for new recordings. Press Ctrl-C to stop.")
        if browser:
            open_browser(link)

    settings = source.load()
    output.note("Starting Dagster…")
    from playmill_assets.server import serve

    with (
        listen_on_usual_port(avoid=port) as listener,
        serving(Reviewing(source, SILENT), listener, settings) as review_url,
    ):
        os.environ[URL_VARIABLE] = review_url
        serve(source, port, announce, partial(output.note, style="red"))
