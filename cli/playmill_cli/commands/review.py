"""`playmill review` serves the review page, and `playmill report` saves it as one file."""

import signal
import time
from contextlib import suppress
from pathlib import Path

from playmill.config.settings import Settings
from playmill.config.source import SettingsSource
from playmill.edits.file import fault_in
from playmill.model.errors import PlaymillError, counted
from playmill.review.address import link_to
from playmill.review.overview import Overview
from playmill.review.report import report
from playmill_cli.browser import open_browser
from playmill_cli.destinations import destination
from playmill_cli.output import Output


def serve_review(source: SettingsSource, port: int | None, output: Output, *, browser: bool) -> None:
    from playmill.review.hosting import listen
    from playmill.review.server import Reviewing, listen_on_usual_port, serving

    with listen(port) if port else listen_on_usual_port() as listener:
        reviewing, settings = Reviewing(source, output), source.load()
        if fault := fault_in(settings.edits):  # The page says so too, and goes on once the file is mended.
            output.note(f"Warning: {fault}", "yellow")
        else:
            reviewing.look_again()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with serving(reviewing, listener, settings) as url, suppress(KeyboardInterrupt):
            link = link_to(url, settings.store)
            output.say(f"The review page is at {link}", "bold")
            output.answer({"url": link})
            output.note(f"Your cuts and labels are saved in {settings.edits}. Press Ctrl-C to stop.")
            if browser:
                open_browser(link)
            while True:
                time.sleep(1)


def write_report(out: Path, settings: Settings, output: Output) -> None:
    out, overview = destination(out, settings, ".html", ".htm"), Overview.take(settings, output, "`playmill report`")
    out.write_bytes(report(overview, output).encode())
    findings = [finding.model_dump() for finding in overview.open_findings]
    if overview.problem:
        output.on_error = {"report": str(out), "findings": findings}
        raise PlaymillError(f"{overview.problem} {out} says why each recording is not used.")
    output.answer({"report": str(out), "findings": findings})
    output.say(f"Wrote {out}, with {counted(len(findings), 'finding')}.")
