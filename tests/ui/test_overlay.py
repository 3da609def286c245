import pytest
from playwright.sync_api import expect

from playmill.review.address import link_to
from playmill.review.hosting import listen
from playmill.review.server import Reviewing, serving
from playmill.runtime.progress import SILENT
from support.editing import write_edits
from support.nudging import HELD, record_play, sync_table

pytestmark = pytest.mark.ui


def test_the_controls_are_hidden_by_a_key_and_stay_so_when_an_episode_is_opened_again(project, our_page):
    page = our_page
    record_play(project)
    write_edits(project, sync_table())
    with listen(0) as listener, serving(Reviewing(project.source(), SILENT), listener, project.settings()) as url:
        page.goto(link_to(url, project.store))
        page.get_by_role("link", name="a.jsonl").first.click()
        row, switch = page.get_by_label("Row", exact=True), page.get_by_role("switch", name="Controls")
        row.fill(str(HELD["w"].start))
        expect(page.locator(".overlay .lit")).to_be_visible()

        page.keyboard.press("h")
        expect(page.locator(".overlay .cap:visible")).to_have_count(0)
        expect(page.locator(".stage canvas")).to_be_visible()

        page.get_by_role("link", name="Episodes").click()
        page.get_by_role("link", name="a.jsonl").first.click()
        expect(switch).not_to_be_checked()
        row.fill(str(HELD["w"].start))
        expect(page.locator(".overlay .lit")).to_have_text(["W"])
        expect(page.locator(".overlay .lit")).to_be_hidden()

        switch.check()
        expect(page.locator(".overlay .lit")).to_be_visible()
