"""Makes review.webp and review.png, by driving the real review page in Chromium.

    python docs/images/make_pictures.py PROJECT

PROJECT is a folder in which `playmill run` has built screen recordings, with enough play for scores. The pictures in
the manual show five two-minute recordings of ViZDoom, played by a script, with `storage = "video"`,
`video.size = [216, 384]` and `video.quality = 65`. The cut and the label go to a temporary edits file.
"""

import argparse
import io
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

HERE = Path(__file__).parent
VIEWPORT = {"width": 1410, "height": 800}
ANIMATION_SIZE = (1128, 640)
ROWS_A_FRAME, FRAME_MS = 2, 100  # At 20 rows a second, this is the recording's real speed.


class Film:
    """Collects screenshots of the page, each with the time for which it is shown."""

    def __init__(self, page: Page) -> None:
        self.page, self.frames, self.durations = page, list[Image.Image](), list[int]()

    def shoot(self, milliseconds: int) -> None:
        picture = Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")
        self.frames.append(picture.resize(ANIMATION_SIZE, Image.Resampling.LANCZOS))
        self.durations.append(milliseconds)

    def play(self, rows: range) -> None:
        """Steps through the rows, so that the film has the real speed however long a screenshot takes."""
        for row in rows[::ROWS_A_FRAME]:
            go_to(self.page, row)
            self.shoot(FRAME_MS)

    def save(self, file: Path) -> None:
        first, *rest = self.frames
        first.save(file, save_all=True, append_images=rest, duration=self.durations, loop=0, quality=75, kmax=0)


def go_to(page: Page, row: int) -> None:
    page.get_by_label("Row", exact=True).fill(str(row))
    expect(page.locator(".position")).to_contain_text(f"row {row:,}")
    page.evaluate("document.activeElement.blur()")


@contextmanager
def review_page(project: Path) -> Iterator[str]:
    """Serves the project's review page with an empty edits file, and yields its link."""
    with tempfile.TemporaryDirectory() as scratch:
        edits = f"edits={Path(scratch, 'edits.toml')}"
        command = [sys.executable, "-m", "playmill_cli", "review", "--no-browser", "--json", "--set", edits]
        with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield json.loads(server.stdout.readline())["url"]
            finally:
                server.terminate()


def make_pictures(page: Page, episode: int, start: int) -> None:
    film = Film(page)
    page.get_by_role("button", name="Score").click()
    links = page.locator("tbody a")
    expect(page.locator("tbody .timeline")).to_have_count(links.count())
    film.shoot(2000)
    links.nth(episode).hover()
    film.shoot(400)

    links.nth(episode).click()
    page.locator(".tracks .timeline").wait_for()
    film.play(range(start, start + 70))
    page.keyboard.press("i")
    for row in range(start + 70, start + 310, 20):
        go_to(page, row)
        page.keyboard.press("o")
        film.shoot(FRAME_MS)
    page.get_by_role("button", name="Cut rows").hover()
    film.shoot(700)
    page.get_by_role("button", name="Cut rows").click()
    expect(page.get_by_role("link", name="Decisions 1")).to_be_visible()
    film.shoot(2200)
    film.save(HERE / "review.webp")

    for key, row in ("i", start - 250), ("o", start + 50):
        go_to(page, row)
        page.keyboard.press(key)
    page.get_by_label("Label value").fill("explore")
    page.get_by_role("button", name="Label rows").click()
    expect(page.get_by_role("link", name="Decisions 2")).to_be_visible()
    go_to(page, start + 20)
    page.mouse.move(0, 0)
    expect(page.locator("#message")).to_be_hidden()
    page.screenshot(path=HERE / "review.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("--episode", type=int, default=0, help="its place in the list, from the lowest score")
    parser.add_argument("--row", type=int, default=400, help="the row of its recording at which the film starts")
    arguments = parser.parse_args()
    with review_page(arguments.project) as link, sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline]) as browser:
            page = browser.new_page(viewport=VIEWPORT)
            page.goto(link)
            make_pictures(page, arguments.episode, arguments.row)


if __name__ == "__main__":
    main()
