import shutil
from contextlib import contextmanager

import pytest

from support.servers import USERS_BROWSERS

# Neither browser can look up a name, so neither reaches beyond this machine.
BROWSERS = {
    "chromium": ("chromium", {"args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]}),
    "firefox": ("firefox-esr", {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}}),
}


@contextmanager
def page_in(name):
    """A page in one of Debian's browsers. Asking for anything beyond this machine fails the test."""
    from playwright.sync_api import sync_playwright

    (program, options), requested = BROWSERS[name], []
    with sync_playwright() as playwright:
        browser = playwright[name].launch(executable_path=shutil.which(program) or program, **options)
        page = browser.new_context(viewport={"width": 1600, "height": 900}).new_page()
        page.set_default_timeout(90_000)
        page.on("request", lambda request: requested.append(request.url))
        USERS_BROWSERS.append(page.context)
        try:
            yield page
        finally:
            USERS_BROWSERS.remove(page.context)
        browser.close()
    assert [url for url in requested if not url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:"))] == []


@pytest.fixture
def page():
    with page_in("chromium") as page:
        yield page


@pytest.fixture(params=BROWSERS)
def any_page(request):
    with page_in(request.param) as page:
        yield page


@pytest.fixture(params=BROWSERS)
def our_page(request):
    """For playmill's own page, in each browser. An error in its script fails the test."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    errors = []
    with page_in(request.param) as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
