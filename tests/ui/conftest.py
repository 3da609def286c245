import shutil

import pytest

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture
def page():
    """A page in Debian's Chromium. Asking for anything beyond this machine fails the test."""
    from playwright.sync_api import sync_playwright

    requested = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[ONLY_LOOPBACK])
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(90_000)
        page.on("request", lambda request: requested.append(request.url))
        yield page
        browser.close()
    assert [url for url in requested if not url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:"))] == []
