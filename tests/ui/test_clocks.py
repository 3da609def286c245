import re

import pytest
from playwright.sync_api import expect

from playmill.config.clocks import read_clocks
from playmill.review.address import link_to
from playmill.review.hosting import listen
from playmill.review.server import Reviewing, serving
from playmill.runtime.progress import SILENT
from support.editing import write_edits
from support.nudging import HELD, START, UNFOCUSED, record_play, sync_table

pytestmark = pytest.mark.ui


def expect_lit(page, lit_by_row):
    for row, lit in lit_by_row.items():
        page.get_by_label("Row", exact=True).fill(str(row))
        expect(page.locator(".position")).to_have_text(re.compile(f"row {row}$"))
        expect(page.locator(".overlay .lit")).to_have_text(lit)


def test_a_guessed_clock_is_nudged_to_the_right_one_and_shifts_once(project, our_page):
    page, file = our_page, project.folder / "edits.toml"
    record_play(project)
    start, stop = HELD["w"].start, HELD["w"].stop
    right = {start - 1: [], start: ["W"], stop - 1: ["W"], stop: []}
    late = {row + 20: lit for row, lit in right.items()}
    with listen(0) as listener, serving(Reviewing(project.source(), SILENT), listener, project.settings()) as url:
        page.goto(link_to(url, project.store))
        page.get_by_role("button", name="Take the guess").click()
        expect(page.locator(".clock")).to_be_visible()
        write_edits(project, sync_table(-20))  # The guess could be anything, since the pictures are noise.
        page.get_by_role("button", name="Look again").click()
        expect(page.get_by_role("button", name="Look again")).to_be_enabled()
        expect_lit(page, late)
        guess = read_clocks(file)

        for key in ("Shift+E", "e", "l"):
            page.keyboard.press(key)
        expect_lit(page, right)
        assert read_clocks(file) == guess
        page.keyboard.press("s")
        expect(page.locator("#message")).to_contain_text("Saved")
        assert read_clocks(file)["a.jsonl"].video_start == START
        expect_lit(page, right)

        page.reload()
        expect_lit(page, right)
        page.get_by_role("button", name="Look again").click()
        expect(page.locator(".clock .notice")).to_have_count(0)
        expect_lit(page, right | {UNFOCUSED.start: []})
        expect(page.locator(".overlay .banner")).to_be_visible()

        page.keyboard.press("u")
        expect_lit(page, late)
        assert read_clocks(file) == guess
