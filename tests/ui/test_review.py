import http.server
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from playmill.edits.file import read_edits
from support.editing import play, rows_of, table, write_edits
from support.project import Project
from support.servers import free_port, serving, wait_for

pytestmark = pytest.mark.ui
expect.set_options(timeout=30_000)

SETTINGS = """
device = "cpu"
arrays = { observations = ["front", "rear", "health"], action_names = ["fire", "turn"] }
"""
FROZEN = slice(60, 90)
CORNERS = "canvases => canvases.map(canvas => canvas.getContext('2d').getImageData(0, 0, 1, 1).data[0])"


@pytest.fixture
def recorded(project):
    """In each camera, the first pixel tells the row."""
    (project.folder / "playmill.toml").write_text(SETTINGS)
    for seed in range(2):
        random, rows = np.random.default_rng(seed), np.arange(120)
        front, rear = random.integers(0, 256, (2, 120, 12, 16, 3), np.uint8)
        front[:, 0, 0], rear[:, 0, 0] = rows[:, None], 255 - rows[:, None]
        if seed:
            front[FROZEN] = front[FROZEN.start]
        action = np.stack([random.permutation(120) % 2, random.normal(size=120).round(2)], axis=1)
        arrays = {"front": front, "rear": rear, "health": 1000.0 - rows, "action": action, "timestamp": rows / 60}
        project.record_arrays(f"2020-04-03/{seed}.npz", **arrays)


@contextmanager
def reviewing(project, port):
    command = [sys.executable, "-m", "playmill_cli", "review", "--no-browser", "--port", port]
    with serving(command, port, cwd=project.folder):
        yield f"http://127.0.0.1:{port}/"


def expect_row(page, row):
    expect(page.locator(".position")).to_have_text(f"{row + 1} of 120 · row {row}")
    assert page.locator(".stage canvas").evaluate_all(CORNERS) == [row, 255 - row]
    expect(page.locator(".track[title=health] output")).to_have_text(f"{1000 - row:,}")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def x_of(page, row):
    box = page.locator(".tracks .over").bounding_box()
    return box["x"] + box["width"] * (row + 0.5) / 120, box["y"] + 50


@pytest.mark.usefixtures("recorded")
def test_watching_keeps_the_cameras_and_the_timeline_in_step(project, our_page):
    page = our_page
    project.build(recipes={"frames": {"crop": [0, 6, 0, 8]}})
    with reviewing(project, free_port()) as url:
        page.goto(url)
        page.get_by_role("link", name="0.npz").click()
        expect_row(page, 0)
        expect(page.locator(".track:not(.score) .name span")).to_have_text(
            ["row", "fire", "turn", "motion", "ms since last step", "health"]
        )
        for key, row in (("ArrowRight", 1), ("Shift+ArrowRight", 11), ("ArrowLeft", 10), ("End", 119), ("Home", 0)):
            page.keyboard.press(key)
            expect_row(page, row)
        page.mouse.click(*x_of(page, 77))
        expect_row(page, 77)

        page.keyboard.press("ArrowUp")
        expect(page.get_by_label("Speed")).to_have_value("2")
        page.keyboard.press("Space")
        expect_row(page, 119)
        page.get_by_label("Speed").select_option("0.1")
        press(page, "Play")
        expect(page.locator(".position")).not_to_have_text("120 of 120 · row 119")
        press(page, "Pause")
        expect_row(page, int(page.get_by_label("Row", exact=True).input_value()))

        page.keyboard.press("m")
        expect(page.locator(".remarks")).to_contain_text("frames 1×3×6×8 float16")
        assert page.locator(".stage canvas").first.evaluate("canvas => [canvas.height, canvas.width]") == [6, 8]
        page.keyboard.press("n")
        expect(page.locator("main h3").first).to_have_text("2020-04-03/1.npz")
        expect(page.locator(".over .finding")).to_have_count(1)


def played_rows(page, rate, picture_ms):
    """Plays to the end by a made-up clock, on which showing a picture takes `picture_ms`. Returns (row, ms) pairs."""
    return page.evaluate(
        """async ([rate, pictureMs]) => {
          const { player } = view, show = player.show.bind(player), shown = [], wait = setTimeout;
          let now = 0;
          performance.now = () => now;
          window.setTimeout = (resume, ms) => ((now += Math.max(ms, 0)), wait(resume));
          player.show = (step) => (show(step), shown.push([step.row, now]), (now += pictureMs));
          player.rate = rate;
          await player.toggle();
          return shown;
        }""",
        [rate, picture_ms],
    )


@pytest.mark.usefixtures("recorded")
@pytest.mark.parametrize(("rate", "picture_ms", "last_stride"), [(20, 0, 1), (60, 0, 1), (120, 0, 2), (60, 25, 2)])
def test_play_keeps_the_rate_and_skips_rows_only_if_it_must(project, page, rate, picture_ms, last_stride):
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#watch?recording=2020-04-03/0.npz")
        expect_row(page, 0)
        expect(page.locator(".rate")).to_have_text("60 steps a second")
        rows, ms = np.transpose(played_rows(page, rate, picture_ms)[-21:-1])
    assert set(np.diff(rows)) == {last_stride}
    np.testing.assert_allclose(np.diff(ms), 1000 * last_stride / rate)


def test_a_large_frame_is_small_in_play_and_exact_at_rest(project, our_page):
    page, frames = our_page, np.random.default_rng(0).integers(0, 256, (12, 720, 1280, 3), np.uint8)
    project.record_arrays("a.npz", compress=False, observations=frames, actions=np.arange(12) % 2)
    canvas = page.locator(".stage canvas")
    last_line = "canvas => [...canvas.getContext('2d').getImageData(0, 719, 1280, 1).data]"
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#watch?recording=a.npz")
        expect(page.locator(".rate")).to_have_text("15 steps a second, assumed")
        for row in (0, 11):
            expect(page.locator(".position")).to_have_text(f"{row + 1} of 12 · row {row}")
            expect(canvas).to_have_js_property("width", 1280)
            assert np.reshape(canvas.evaluate(last_line), (1280, 4))[:, :3].tolist() == frames[row, 719].tolist()
            if not row:
                assert (
                    page.evaluate("view.player.toggle().then(() => view.player.shown.pictures[0].image.width)") == 640
                )


@pytest.mark.usefixtures("recorded")
def test_decisions_outlast_a_restart_and_the_next_version_lacks_exactly_the_cut_rows(project, our_page):
    page, port, note = our_page, free_port(), '<img src=x onerror="throw 1">  ünïcode'
    captures = {file: file.read_bytes() for file in project.captures.rglob("*.npz")}
    with reviewing(project, port) as url:
        page.goto(url)
        page.get_by_role("link", name="1.npz").click()
        expect_row(page, 0)
        page.keyboard.down("Shift")
        page.mouse.move(*x_of(page, 10))
        page.mouse.down()
        page.mouse.move(*x_of(page, 24), steps=3)
        page.mouse.up()
        page.keyboard.up("Shift")
        page.get_by_label("Note").fill(note)
        press(page, "Cut rows")
        expect(page.locator("article.cut p")).to_have_text(note)
        for name, row in (("First row", "30"), ("Last row", "40")):
            page.get_by_label(name).click()
            page.keyboard.type(row)
        press(page, "Cut rows")
        expect(page.get_by_role("link", name="rows 30 to 40")).to_be_visible()
        for key in ("u", "End", "Shift+ArrowLeft", "i", "ArrowRight", "o", "x"):
            page.keyboard.press(key)
        expect(page.get_by_role("link", name="rows 109 to 110")).to_be_visible()
        expect(page.locator(".over .cut")).to_have_count(2)
        press(page, "Dismiss")
        expect(page.get_by_role("link", name="Findings 0")).to_be_visible()
        press(page, "Cut episode")
        expect(page.get_by_role("link", name="Decisions 4")).to_be_visible()

    with reviewing(project, port):
        page.reload()
        expect(page.locator(".over .cut")).to_have_count(3)
        press(page, "Undo")
        expect(page.locator(".over .cut")).to_have_count(2)
        version = project.build()
        assert rows_of(version, "2020-04-03/1.npz") == [*range(10), *range(25, 109), *range(111, 120)]
        assert rows_of(version, "2020-04-03/0.npz") == list(range(120))

        page.get_by_role("link", name="Decisions 3").click()
        page.locator("article.dismiss").get_by_role("button", name="Remove").click()
        expect(page.get_by_role("link", name="Findings 1")).to_be_visible()
        page.keyboard.press("Control+z")
        expect(page.get_by_role("link", name="Findings 0")).to_be_visible()
    assert [edit.note for edit in read_edits(project.folder / "edits.toml")] == [note, None, None]
    assert {file: file.read_bytes() for file in project.captures.rglob("*") if file.is_file()} == captures


@pytest.mark.usefixtures("recorded")
def test_two_tabs_lose_no_edit_and_another_site_makes_none(project, our_page):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    one, other = our_page, our_page.context.new_page()
    with reviewing(project, free_port()) as url, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        for number, page in enumerate((one, other)):
            page.goto(f"{url}#watch?recording=2020-04-03/{number}.npz")
            expect_row(page, 0)
        for number, page in enumerate((one, other), 1):
            page.bring_to_front()
            page.get_by_label("Note").fill(f"tab {number}")
            press(page, "Add note")
            expect(page.get_by_role("link", name=f"Decisions {number}")).to_be_visible()

        threading.Thread(target=site.serve_forever, daemon=True).start()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        outcomes = other.evaluate(
            """async (url) => {
              const body = JSON.stringify({ add: [{ decision: "cut", recording: "2020-04-03/0.npz" }] });
              const tries = ["cors", "no-cors"].flatMap((mode) => [
                fetch(`${url}api/overview`, { mode, credentials: "include" }),
                fetch(`${url}api/change`, { mode, credentials: "include", method: "POST", body }),
              ]);
              return Promise.all(tries.map((each) => each.then((response) => response.text(), () => "")));
            }""",
            url,
        )
        site.shutdown()
    assert outcomes == [""] * 4
    assert [edit.note for edit in read_edits(project.folder / "edits.toml")] == ["tab 1", "tab 2"]


def test_the_list_filters_and_sorts_20000_episodes_and_back_restores_it(project, our_page):
    page, lengths = our_page, [2 + number % 7 for number in range(10_000)]
    for seed, task in enumerate(("maze", "race")):
        project.record_arrays(f"2020-04-0{seed + 1}/{task}/a.npz", **play(seed, lengths))
    with reviewing(project, free_port()) as url:
        page.goto(url)
        expect(page.get_by_text("20,000 of 20,000 episodes")).to_be_visible()
        page.get_by_label("task").select_option("race")
        page.get_by_label("least return").fill("4")
        page.get_by_label("most length").fill("6")
        total = f"{sum(4 <= length <= 6 for length in lengths):,} of 20,000 episodes"
        for _ in range(2):
            page.get_by_role("button", name="Length").click()
        page.locator("tbody a").first.click()
        expect(page.locator("main h3").first).to_have_text("2020-04-02/race/a.npz · episode 4")
        press(page, "Next")
        expect(page.locator("main h3").first).to_have_text("2020-04-02/race/a.npz · episode 11")
        page.evaluate("history.go(-2)")
        expect(page.get_by_text(total)).to_be_visible()
        expect(page.get_by_label("task")).to_have_value("race")
        expect(page.locator("td[data-name=length]")).to_have_text(["6"] * 50)


@pytest.mark.usefixtures("recorded")
def test_no_view_scrolls_sideways(project, our_page):
    with reviewing(project, free_port()) as url:
        for view in ("episodes", "findings", "watch?recording=2020-04-03/1.npz", "dataset"):
            our_page.goto(f"{url}#{view}")
            our_page.locator(".totals" if view == "dataset" else ".timeline").first.wait_for()
            for width in (360, 700, 1000):
                our_page.set_viewport_size({"width": width, "height": 900})
                assert our_page.evaluate("document.documentElement.scrollWidth") <= width


def edits_of(project):
    return [(edit.decision, edit.rows, edit.note) for edit in read_edits(project.folder / "edits.toml")]


def expect_decisions(page, count):
    expect(page.get_by_role("link", name=f"Decisions {count}")).to_be_visible()


def record_freezes(project):
    """Three of eight recordings freeze, for unequal times, or the audits would take freezing for the game's way."""
    for seed in range(8):
        arrays = play(seed, (200,))
        if seed < 3:
            arrays["observations"][20 : 20 + (70, 45, 30)[seed]] = arrays["observations"][20]
        project.record_arrays(f"{seed}.npz", **arrays)


def test_a_double_click_decides_one_card(project, page):
    """Only Chromium lets a test say which click of a double click it sends."""
    record_freezes(project)
    with reviewing(project, free_port()) as url:
        for view, name, count in (
            ("findings", "Cut these rows", 1),
            ("findings", "Dismiss", 2),
            ("decisions", "Remove", 1),
        ):
            page.goto(f"{url}#{view}")
            if view == "findings":
                page.locator("article .timeline").first.wait_for()
            page.get_by_role("button", name=name, exact=True).first.click()
            expect_decisions(page, count)
            if view == "findings":
                page.locator("article .timeline").first.wait_for()
            # The second half of the double click comes once the next card has taken the first one's place.
            page.get_by_role("button", name=name, exact=True).first.hover()
            page.mouse.down(click_count=2)
            page.mouse.up(click_count=2)
            page.evaluate("changing")
            assert len(edits_of(project)) == count


def test_undo_stays_with_its_project_and_says_when_nothing_changed(project, page, tmp_path_factory):
    port, other = free_port(), Project(tmp_path_factory.mktemp("other"))
    for each in (project, other):
        each.record_arrays("a.npz", **play(0))
    write_edits(project, *(table(recording="a.npz", rows=[row, row + 5]) for row in (0, 10)))
    with reviewing(project, port) as url:
        page.goto(f"{url}#decisions")
        for left in (1, 0):
            page.get_by_role("button", name="Remove").first.click()
            expect_decisions(page, left)
        write_edits(project, table(recording="a.npz", rows=[10, 15]))
        press(page, "Undo")
        expect(page.locator("#message")).to_contain_text("Nothing changed")
    with reviewing(other, port):
        page.keyboard.press("u")  # The page that is still open shows the first project.
        expect(page.locator("#message")).to_contain_text("another project")
        page.reload()
        expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    assert edits_of(other) == []
    with reviewing(project, port):
        page.reload()
        press(page, "Undo")
        expect_decisions(page, 2)


@pytest.mark.usefixtures("recorded")
def test_a_selection_lies_between_its_marks_in_either_order(project, our_page):
    page = our_page
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#watch?recording=2020-04-03/0.npz&row=50")
        expect_row(page, 50)
        for key in ("i", "Shift+ArrowLeft", "o", "x"):
            page.keyboard.press(key)
        expect_decisions(page, 1)
        for key in ("Shift+ArrowLeft", "o", "ArrowRight", "i", "x"):
            page.keyboard.press(key)
        expect_decisions(page, 2)
    assert edits_of(project) == [("cut", (40, 51), None), ("cut", (30, 32), None)]


@pytest.mark.usefixtures("recorded")
def test_a_typed_note_is_saved_once_however_it_is_left(project, our_page):
    page = our_page
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#watch?recording=2020-04-03/0.npz")
        page.get_by_label("Note").press_sequentially("entered")
        page.keyboard.press("Enter")
        expect_decisions(page, 1)
        page.get_by_label("Note").fill("left behind")
        press(page, "Next")
        expect_decisions(page, 2)
        page.get_by_label("Note").fill("a pause")
        press(page, "Dismiss")
        expect_decisions(page, 3)
        press(page, "Cut episode")
        expect_decisions(page, 4)
        page.get_by_label("Note").fill("reloaded")
        page.reload()
        wait_for(lambda: len(edits_of(project)) == 5, seconds=30)
    saved = {edit.note: (edit.decision, edit.recording[-5:]) for edit in read_edits(project.folder / "edits.toml")}
    assert saved == {
        "entered": ("note", "0.npz"),
        "left behind": ("note", "0.npz"),
        "a pause": ("dismiss", "1.npz"),
        None: ("cut", "1.npz"),
        "reloaded": ("note", "1.npz"),
    }


def test_dismissing_a_dropped_finding_says_that_its_rows_come_back(project, page):
    record_freezes(project)
    (project.folder / "playmill.toml").write_text('drop = ["frozen"]')
    with reviewing(project, free_port()) as url:
        page.goto(f"{url}#findings")
        expect(page.locator("article").first).to_contain_text("puts its 70 dropped rows back")
        page.get_by_role("button", name="Dismiss").first.click()
        expect(page.locator("#message")).to_contain_text("back into the dataset")
    version = project.build()
    assert [len(rows_of(version, f"{seed}.npz")) for seed in range(3)] == [200, 155, 170]
