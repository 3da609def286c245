import os
import shutil
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest

from support.servers import USERS_BROWSERS

# Neither browser can look up a name, so neither reaches beyond this machine.
BROWSERS = {
    "chromium": ("chromium", {"args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]}),
    "firefox": ("firefox-esr", {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}}),
}


@pytest.fixture(autouse=True)
def _hurried_sensor(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("hurried")), prepend=os.pathsep)


@pytest.fixture(scope="module")
def page_in():
    """Opens a page in one of Debian's browsers. Asking for anything beyond this machine fails the test.

    A module's tests share the browsers, and each page has cookies and storage of its own.
    """
    from playwright.sync_api import sync_playwright

    @cache
    def browser(name):
        program, options = BROWSERS[name]
        launched = playwright[name].launch(executable_path=shutil.which(program) or program, **options)
        return browsers.enter_context(launched)

    @contextmanager
    def open_page(name):
        requested = []
        with browser(name).new_context(viewport={"width": 1600, "height": 900}) as context:
            page = context.new_page()
            page.set_default_timeout(90_000)
            page.on("request", lambda request: requested.append(request.url))
            USERS_BROWSERS.append(context)
            try:
                yield page
            finally:
                USERS_BROWSERS.remove(context)
        assert [url for url in requested if not url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:"))] == []

    with sync_playwright() as playwright, ExitStack() as browsers:
        yield open_page


@pytest.fixture
def page(page_in):
    with page_in("chromium") as page:
        yield page


@pytest.fixture(params=BROWSERS)
def any_page(request, page_in):
    with page_in(request.param) as page:
        yield page


@pytest.fixture(params=BROWSERS)
def our_page(request, page_in):
    """Opens a page for playmill's own script, in each browser. An error in the script fails the test."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    errors = []
    with page_in(request.param) as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    # The tests stop servers and reload while a request may still be under way, which is no fault of the script.
    assert [error for error in errors if "does not answer" not in error.message] == []
