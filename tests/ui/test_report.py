import subprocess
import sys

import pytest

from support.recordings import save_rows, tedd_rows

pytestmark = pytest.mark.ui

HOSTILE = "<img src=x onerror=document.title='hacked'></script><script>document.title='hacked'</script>$style.npz"


def test_the_report_works_offline_and_shows_names_as_text(project, page):
    rows = tedd_rows(0, 60, (27, 48, 3))
    save_rows(
        project.captures / "2020-04-03" / HOSTILE, [[*rows[min(n, 30)][:5], row[5]] for n, row in enumerate(rows)]
    )
    for number in range(1, 111):
        project.record(f"2020-04-04/training_data{number}.npz", seed=number, count=3 + number % 7, shape=(27, 48, 3))
    subprocess.run([sys.executable, "-m", "playmill_cli", "report"], cwd=project.folder, check=True)
    errors = []
    page.on("pageerror", errors.append)
    page.on("console", errors.append)

    page.goto((project.folder / "playmill-report.html").as_uri())

    worst = page.locator("article").first
    assert worst.locator(".path").inner_text() == f"2020-04-03/{HOSTILE}"
    assert worst.locator("code").inner_text() == 'drop = ["frozen"]'
    assert worst.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)") == [168] * 4
    assert page.title() == "playmill report"

    recordings = page.locator("#recordings")
    assert recordings.locator("canvas").count() == 100
    recordings.get_by_role("button", name="Show more").click()
    assert recordings.locator("canvas").count() == 111
    recordings.get_by_role("button", name="Samples").click()
    samples = list(map(int, recordings.locator("td:nth-child(5)").all_inner_texts()))
    assert samples == sorted(3 + number % 7 for number in range(1, 111))[:100]
    recordings.get_by_role("searchbox").fill("DATA10.")
    assert recordings.locator(".path").all_inner_texts() == ["2020-04-04/training_data10.npz"]
    assert errors == []
