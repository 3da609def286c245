import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from support.editing import play
from support.recordings import save_rows, tedd_rows

pytestmark = pytest.mark.ui

HOSTILE = "<img src=x onerror=document.title='hacked'></script><script>document.title='hacked'</script>$style.npz"


def open_report(project, page, view=""):
    subprocess.run([sys.executable, "-m", "playmill_cli", "report"], cwd=project.folder, check=True)
    page.goto(f"{(project.folder / 'playmill-report.html').as_uri()}#{view}")


def test_the_report_works_offline_and_shows_names_as_text(project, our_page):
    page, rows = our_page, tedd_rows(0, 60, (27, 48, 3))
    save_rows(
        project.captures / "2020-04-03" / HOSTILE, [[*rows[min(n, 30)][:5], row[5]] for n, row in enumerate(rows)]
    )
    for number in range(1, 61):
        project.record(f"2020-04-04/training_data{number}.npz", seed=number, count=3 + number % 7, shape=(27, 48, 3))
    open_report(project, page)

    worst = page.locator("article").first
    assert worst.locator(".path").inner_text() == f"2020-04-03/{HOSTILE}"
    assert worst.locator("code").inner_text() == 'drop = ["frozen"]'
    expect(worst.locator("img")).to_have_count(4)
    expect(worst.locator("img").last).to_have_js_property("naturalWidth", 168)
    expect(worst.get_by_role("button")).to_have_count(0)
    assert page.title() == "playmill report"

    page.get_by_role("link", name="Episodes 61").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    expect(page.locator("tbody tr").first.locator(".over .finding").first).to_be_visible()
    page.get_by_role("button", name="Length").click()
    page.get_by_role("button", name="Show more").click()
    lengths = sorted([60, *(3 + number % 7 for number in range(1, 61))])
    expect(page.locator("td[data-name=length]")).to_have_text(list(map(str, lengths)))
    for text, path in (("DATA10.", "2020-04-04/training_data10.npz"), ("frozen", f"2020-04-03/{HOSTILE}")):
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("tbody .path")).to_have_text([path])
        expect(page.get_by_text("1 of 61 episodes")).to_be_visible()


def test_each_of_many_classes_has_a_line_and_a_colour_of_its_own_and_there_is_a_dark_theme(project, page):
    project.record_arrays("a.npz", **play(0, (600,)) | {"actions": np.random.default_rng(0).permutation(600) % 45})
    open_report(project, page, "dataset")
    expect(page.locator("table").last.locator("tbody tr")).to_have_count(45)
    assert len(set(page.locator(".legend i").evaluate_all("all => all.map(each => each.style.background)"))) == 45
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 29)")


def test_a_copied_setting_keeps_its_spaces(project, page):
    for seed, name in enumerate(("a", "b", "c", "d", "two  spaces")):
        random = np.random.default_rng(seed)
        frames = random.integers(100, 200, (80, 8, 8, 3), np.uint8) // (3 if " " in name else 1)
        project.record_arrays(f"{name}.npz", observations=frames, actions=random.permutation(80) % 2)
    open_report(project, page)
    page.locator("code").first.click()
    assert page.evaluate("String(getSelection())") == 'exclude = ["./two  spaces.npz"]'
