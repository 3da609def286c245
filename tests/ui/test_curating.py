"""Labels, bulk decisions, scores, search and the lag mend, and how the page keeps the user's place."""

import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from playmill.config.clocks import read_lags
from playmill.edits.file import read_edits
from playmill.versions.manifest import read_manifest
from quality.conftest import play as turning
from support.editing import labels_of, play, rows_of, table, write_edits
from support.servers import free_port
from ui.test_report import open_report
from ui.test_review import expect_decisions, press, record_freezes, reviewing

pytestmark = pytest.mark.ui

MARKUP = "<img src=x onerror='throw 1'> \"é\" \\"


def fill_label(page, column, value):
    page.get_by_label("Label column").fill(column)
    page.get_by_label("Label value").fill(value)


def cells(page, column):
    return page.locator(f"td[data-name={column}]")


def edits_in(project):
    return read_edits(project.folder / "edits.toml")


def test_labels_of_rows_and_episodes_reach_the_version_and_undo_keeps_which_one_wins(project, our_page):
    page = our_page
    project.record_arrays("maze/a.npz", **play(0, (60, 70)))
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#watch?recording=maze/a.npz&row=60")
        expect(page.locator(".position")).to_have_text("1 of 70 · row 60")
        fill_label(page, "task", "chop")
        press(page, "Label episode")
        expect_decisions(page, 1)
        for key in ("Shift+ArrowRight", "i", "Shift+ArrowRight", "o", "t"):
            page.keyboard.press(key)
        page.keyboard.type(f"{MARKUP}\n")
        expect(page.locator("article.label p")).to_have_text(['task = "chop"', f'task = "{MARKUP}"'])
        for count, (column, value) in enumerate({"skill": "2.5", "boss": "true", "agent": "007"}.items(), 3):
            fill_label(page, column, value)
            press(page, "Label rows")
            expect_decisions(page, count)
        # Firefox counts a refusal as an error of the script, though the page handles it.
        is_chromium = page.context.browser.browser_type.name == "chromium"
        for column, value in [("skill", "high"), ("reward", "1")] if is_chromium else []:
            fill_label(page, column, value)
            press(page, "Label rows")
            expect(page.locator("#message.error")).to_contain_text(column)

        page.locator("article.label").first.get_by_role("button", name="Remove").click()
        expect_decisions(page, 4)
        page.get_by_role("link", name="Episodes").click()
        expect(cells(page, "task")).to_have_text(["maze", f"maze · {MARKUP}"])
        press(page, "Undo")
        expect(cells(page, "task")).to_have_text(["maze", f"chop · {MARKUP}"])
        page.get_by_label("label", exact=True).select_option("skill = 2.5")
        expect(page.locator("tbody a")).to_have_text(["maze/a.npz · episode 1"])
    rows = sorted(labels_of(project.build()), key=lambda row: row["index"])
    assert [row["task"] for row in rows] == ["maze"] * 60 + ["chop"] * 10 + [MARKUP] * 11 + ["chop"] * 49
    assert [rows[75][column] for column in ("skill", "boss", "agent")] == [2.5, True, "007"]


def test_a_filtered_list_and_a_day_are_each_decided_at_once_and_undone_at_once(project, our_page):
    page, lengths = our_page, np.random.default_rng(0).integers(3, 9, 3000)
    for seed, path in enumerate(("2020-04-01/a.npz", "2020-04-02/b.npz", "2020-04-02/c.npz")):
        project.record_arrays(path, **play(seed, (20, 30) if seed else lengths))
    (project.captures / "2020-04-02/broken.npz").write_bytes(b"no archive")
    write_edits(project, "# Mine.\n")
    with reviewing(project, free_port()) as url:
        page.goto(url)
        page.get_by_label("most length").fill("5")
        page.locator(".bulk summary").click()
        page.get_by_label("Note").fill("short")
        press(page, f"Cut {(lengths <= 5).sum():,} episodes")
        expect(page.get_by_role("button", name="Cut 0 episodes")).to_be_disabled()
        expect(page.get_by_label("Note")).to_have_value("")
        cuts = edits_in(project)
        assert rows_of(project.build(), "2020-04-01/a.npz") == np.flatnonzero((lengths > 5).repeat(lengths)).tolist()
        assert {cut.note for cut in cuts} == {"short"}

        page.get_by_role("link", name="Dataset").click()
        page.get_by_role("link", name="2020-04-02").click()
        fill_label(page, "task", "second day")
        press(page, "Label 4 episodes")
        expect(cells(page, "task").filter(has_text="second day")).to_have_count(4)
        press(page, "Cut 4 episodes")
        expect(cells(page, "verdict").filter(has_text="cut")).to_have_count(4)
        of_the_day = [(each.decision, each.recording[-5:], each.rows) for each in edits_in(project)[len(cuts) :]]
        assert of_the_day == [(decision, f"{name}.npz", None) for decision in ("cut", "label") for name in "bc"]

        page.get_by_role("link", name="Decisions").click()
        page.get_by_role("searchbox").fill("2020-04-02 label")
        press(page, "Remove these 2")
        expect_decisions(page, f"{len(cuts) + 2:,}")
        page.reload()
        for count in len(cuts) + 4, len(cuts) + 2, len(cuts), 0:
            press(page, "Undo")
            expect_decisions(page, f"{count:,}")
    assert (project.folder / "edits.toml").read_text() == "# Mine.\n"


def test_one_click_mends_the_lag_of_one_recording(project, our_page):
    page, file, plays = our_page, project.folder / "edits.toml", [turning(seed) for seed in range(5)]
    for seed, arrays in enumerate(plays):
        project.record_arrays(f"{seed}.npz", **arrays | {"actions": np.roll(arrays["actions"], 2 * (seed == 3))})
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#findings")
        for _ in range(2):
            press(page, "Mend: move its actions 2 steps earlier")
            expect(page.get_by_role("link", name="Findings 0")).to_be_visible()
            assert read_lags(file) == {"3.npz": 2}
            if not _:
                press(page, "Undo")
                expect(page.get_by_role("link", name="Findings 1")).to_be_visible()
                assert read_lags(file) == {}
        page.get_by_role("link", name="3.npz").click()
        expect(page.locator("aside .notice")).to_be_visible()
        version = project.build()
        expect(page.locator("aside .notice")).to_have_count(0)
        page.get_by_role("link", name="Findings").click()
        expect(page.locator("article")).to_have_count(0)
    served = {(row["recording"], row["index"]): row["label"] for row in labels_of(version)}
    wanted = {(f"{n}.npz", row): each["actions"][row] for n, each in enumerate(plays) for row in range(200)}
    assert served == {key: label for key, label in wanted.items() if key not in (("3.npz", 198), ("3.npz", 199))}


def test_more_like_this_leads_to_a_rare_moment_in_other_recordings_and_back(project, our_page):
    page, rare = our_page, {"0.npz": 40, "1.npz": 150, "3.npz": 7}
    for seed in range(4):
        arrays = turning(seed)
        if row := rare.get(f"{seed}.npz"):
            arrays["obs"][row, :, 4:12] = (250, 10, 240 - seed)
        arrays["mood"] = np.random.default_rng(seed).normal(size=(200, 8)).astype(np.float32)
        arrays["mood"][40 + 10 * seed] = 5 + seed / 10
        project.record_arrays(f"{seed}.npz", **arrays)
    (project.folder / "playmill.toml").write_text('arrays.observations = ["obs"]\ncolumns.mood = "mood"')
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#watch?recording=0.npz&row=30")
        page.locator(".stage canvas").wait_for()
        page.keyboard.press("Shift+ArrowRight")
        press(page, "More like this")
        expect(page.locator(".notice")).to_contain_text("playmill run")
        project.build()
        found = page.locator(".found article > a")
        expect(page.locator(".found img").first).to_be_visible()
        assert set(found.all_inner_texts()[:2]) == {"1.npz · row 150", "3.npz · row 7"}
        page.get_by_label("Compare by").select_option("mood")
        for seed in 1, 2, 3:
            expect(found.nth(seed - 1)).to_have_text(f"{seed}.npz · row {40 + 10 * seed}")
        page.get_by_label("Compare by").select_option("")
        page.get_by_role("link", name="1.npz · row 150").click()
        expect(page.locator(".position")).to_have_text("151 of 200 · row 150")
        assert page.evaluate("view.player.shown.pictures.length") == 1
        page.evaluate("history.go(-2)")
        expect(page.locator(".position")).to_have_text("41 of 200 · row 40")


def test_a_range_compares_the_rounded_number_that_the_list_shows(project, page):
    project.record_arrays("a.npz", **play(0, (20,) * 5))
    given = {"score": [-0.004, 0.296, 0.304, 0.306, None], "return": [1.0, 1.0, 2499.6, 2500.4, 2500.6]}

    def with_given_numbers(route):
        overview = route.fetch().json()
        for number, episode in enumerate(overview["episodes"]):
            episode |= {name: values[number] for name, values in given.items()}
        route.fulfill(json=overview)

    page.route("**/api/overview*", with_given_numbers)
    with reviewing(project, free_port()) as url:
        page.goto(url)
        expect(cells(page, "score")).to_have_text(["0.00", "0.30", "0.30", "0.31", ""])
        for least, most, shown in ("0", "0", ["0.00"]), ("0.3", "0.3", ["0.30", "0.30"]):
            page.get_by_label("least score").fill(least)
            page.get_by_label("most score").fill(most)
            expect(cells(page, "score")).to_have_text(shown)
        page.goto(f"{url}#episodes?least-return=2500&most-return=2500")
        expect(cells(page, "return")).to_have_text(["2,500", "2,500"])


def test_episodes_sort_by_the_versions_scores_and_a_slip_is_the_most_surprising_moment(project, page):
    for seed in range(9):
        random = np.random.default_rng(seed)
        seen = random.choice([-1.0, 1.0], (300, 1)) + random.normal(0, 0.1, (300, 3))
        actions = random.integers(2, size=300) if seed == 4 else (seen[:, 0] > 0).astype(int)
        actions[123] ^= seed == 6
        project.record_arrays(f"{seed}.npz", observations=seen.astype(np.float32), actions=actions)
    version = project.build()
    episodes = pq.read_table(version / read_manifest(version).episodes.file).to_pandas()
    with reviewing(project, free_port()) as url:
        page.goto(url)
        press(page, "Score")
        expect(page.locator("tbody a").first).to_have_text("4.npz")
        for column, name in ("score", "score"), ("entropy", "action_entropy"):
            shown = dict(
                zip(page.locator("tbody a").all_inner_texts(), cells(page, column).all_inner_texts(), strict=True)
            )
            np.testing.assert_allclose(
                [float(shown[each]) for each in episodes["recording"]], episodes[name], atol=0.006
            )
        page.get_by_label("most score").fill("0.3")
        page.locator(".bulk summary").click()
        press(page, "Cut 1 episode")
        expect_decisions(page, 1)
        page.get_by_role("link", name="Surprises").click()
        page.locator("article > a").first.click()
        expect(page.locator("main h3").first).to_have_text("6.npz")
        expect(page.locator(".position")).to_have_text("124 of 300 · row 123")
        assert float(page.locator(".track.score output").inner_text()) < 0
    open_report(project, page, "surprises")
    expect(page.locator("article > .path").first).to_have_text("6.npz · row 123")
    expect(page.locator("article .timeline").first).to_be_visible()
    expect(page.locator("main a, .bulk")).to_have_count(0)


def test_the_list_catches_up_with_a_run_and_back_returns_to_its_place(project, our_page):
    page, name = our_page, unicodedata.normalize("NFD", "Zoë.npz")
    project.record_arrays("a.npz", **play(0, (9,) * 160))
    with reviewing(project, free_port()) as url:
        page.goto(url)
        for _ in range(2):
            press(page, "Show more")
        link = page.get_by_role("link", name="a.npz · episode 120")
        link.scroll_into_view_if_needed()
        expect(page.locator("tbody tr").nth(120).locator(".timeline")).to_be_visible()
        top = link.bounding_box()["y"]
        link.click()
        expect(page.locator(".position")).to_have_text("1 of 9 · row 1,080")
        page.evaluate("history.back()")
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(top, abs=30)

        project.record_arrays(name, **play(1))
        project.build()
        expect(page.get_by_text("161 of 161 episodes")).to_be_attached()
        expect(link).to_be_in_viewport()
        for typed in "zo\u00eb", "ZOE", name:
            page.get_by_role("searchbox").fill(typed)
            expect(page.locator("tbody a")).to_have_text([name])
        write_edits(project, table(recording="Zo\u00eb.npz"))
        expect(cells(page, "verdict")).to_have_text(["cut"])
        expect(page.get_by_role("searchbox")).to_be_focused()


def test_after_a_decision_the_keyboard_goes_on_from_the_next_card(project, our_page):
    page = our_page
    record_freezes(project)
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#findings")
        dismiss = page.get_by_role("button", name="Dismiss")
        dismiss.nth(1).focus()
        for count in 1, 2:
            page.keyboard.press("Enter")
            expect_decisions(page, count)
            expect(dismiss.last).to_be_focused()
        assert [edit.recording for edit in edits_in(project)] == ["1.npz", "2.npz"]
        page.get_by_role("link", name="0.npz").click()
        page.get_by_role("button", name="Cut episode").focus()
        page.keyboard.press("Enter")
        expect_decisions(page, 3)
        expect(page.locator(".panel.decide")).to_be_focused()
