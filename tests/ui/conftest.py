import shutil

import pytest


@pytest.fixture
def page():
    """A page in Debian's Chromium. Asking for anything beyond this machine fails the test."""
    from playwright.sync_api import sync_playwright

    outside = []

    def keep_local(route):
        if route.request.url.startswith(("http://127.0.0.1:", "file:")):
            route.continue_()
        else:
            outside.append(route.request.url)
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(90_000)
        page.route("**/*", keep_local)
        yield page
        browser.close()
    assert not outside
