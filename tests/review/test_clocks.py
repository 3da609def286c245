import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image, ImageSequence

from playmill.config.clocks import read_clocks
from playmill.model.clock import Clock
from playmill.review import pictures
from playmill.review.footage import Footage
from playmill.review.overlay import WIDTH, lay_out
from playmill.review.overview import Overview
from playmill.review.report import report
from playmill.review.views import Views
from playmill.runtime.progress import SILENT
from support.editing import write_edits
from support.nudging import HELD, MOVES, RATE, ROWS, START, UNFOCUSED, record_play, sync_table
from support.project import Project


def rows_with(page, control, delay=0):
    """Returns the rows in which the page's timeline shows a control in use."""
    tracks = page.ask("tracks", session=page.session("a.jsonl"), start=0, stop=ROWS, delay=delay)["tracks"]
    (values,) = (each["mean"] for each in tracks if each["name"] == control)
    return [row for row, value in enumerate(values) if value]


def set_clock(page, old, new, **fields):
    clocks = {name: each and {"video_start": each} for name, each in {"old": old, "new": new}.items()}
    return page.ask("sync", {"recording": "a.jsonl", **clocks, **fields})


def test_a_nudge_shows_what_reading_with_that_clock_gives(project, review):
    record_play(project)
    write_edits(project, sync_table(5, recording="a.mkv"))
    project.build()
    page, wrong = review(), START + 5 / RATE
    shown = page.session("a.jsonl")
    assert (rows_with(page, "w"), page.ask("edits")["unbuilt"]) == (list(range(15, 25)), 0)
    assert rows_with(page, "w", delay=5) == list(HELD["w"])

    assert [bool(set_clock(page, wrong, START, sessions={"a.jsonl": shown})["undo"]) for _ in range(2)] == [True, False]
    assert read_clocks(project.folder / "edits.toml") == {"a.mkv": Clock(video_start=START)}
    for restarted, read_with in ((False, wrong), (True, START)):
        page = review() if restarted else page
        decisions, (recording,) = page.ask("edits"), page.ask("overview")["recordings"]
        assert [(each["recording"], each["clock"]["video_start"]) for each in decisions["clocks"]] == [
            ("a.jsonl", START)
        ]
        assert (recording["screen"]["clock"]["video_start"], decisions["unbuilt"]) == (read_with, 1)
    assert (rows_with(page, "w"), rows_with(page, "mouse_dx")) == (list(HELD["w"]), list(MOVES))
    assert "error" in set_clock(page, START, wrong, sessions={"a.jsonl": shown})
    project.build()
    assert page.ask("edits")["unbuilt"] == 0
    assert set_clock(page, START, None)["unbuilt"] == 1


def test_a_recording_refused_for_its_clock_offers_the_guess(project, review):
    record_play(project)
    page = review()
    (recording,) = page.ask("overview")["recordings"]
    assert (recording["code"], recording["session"]) == ("unknown_clock", None)
    page.ask("sync", {"recording": "a.jsonl", "old": None, "new": recording["guess"]})
    (read,) = page.ask("look", {})["recordings"]
    assert (read["status"], read["screen"]["clock"], read["screen"]["can_change"]) == (
        "valid",
        recording["guess"],
        True,
    )


@pytest.mark.parametrize("broken", ["<<<<<<< HEAD", sync_table(drift="much")])
def test_a_broken_edits_file_is_explained_until_it_is_mended(project, review, broken):
    record_play(project)
    write_edits(project, broken)
    page = review()
    assert page.request("")[0] == 200
    assert all("edits.toml" in each["error"] for each in (page.ask("overview"), set_clock(page, None, START)))
    write_edits(project, sync_table())
    assert page.ask("overview")["recordings"][0]["status"] == "valid"


def test_nothing_that_is_shared_depends_on_the_pictures_that_are_left_out(tmp_path):
    def shared(desktop):
        project = Project(tmp_path / str(desktop))
        record_play(project, desktop=desktop)
        write_edits(project, sync_table())
        overview = Overview.take(project.settings(), SILENT, "a test")
        ((_, _, session),) = overview.selection.recordings
        views, rows = Views(overview), range(UNFOCUSED.start - 2, UNFOCUSED.start + 2)
        footage = Footage(session, overview.store.sessions / session.name, overview.settings)
        pictures.save_stretch(footage, rows, project.folder / "preview.gif")
        answers = json.loads(re.search('type="application/json">(.*?)</script>', report(overview, SILENT))[1])
        assert views.tracks(session.name, range(ROWS), 0)["missing"] == [[80, 105], [ROWS - 1, ROWS]]
        assert views.controls(session.name, rows)["rows"][2:] == [None, None]
        return (
            [answers.pop("overview")["findings"], answers.pop("edits")["warnings"], *answers.values()],
            views.card(session.name, UNFOCUSED, "black"),
            views.steps(session.name, rows),
            (project.folder / "preview.gif").read_bytes(),
            pictures.contact_sheet(overview.selection.verdicts, overview.store, overview.settings).tobytes(),
        )

    bright = shared(255)
    assert bright == shared(0)
    seen = [Image.open(io.BytesIO(base64.b64decode(each["pictures"][0]["url"].split(",")[1]))) for each in bright[2]]
    assert [np.any(each) for each in seen] == [True, True, False, False]


def test_a_preview_lights_each_key_in_its_rows_at_the_real_speed(project):
    record_play(project)
    write_edits(project, sync_table())
    ((_, _, session),) = project.read().selection.recordings
    footage, file = Footage(session, project.store / "sessions" / session.name, project.settings()), io.BytesIO()
    pictures.save_stretch(footage, range(28, 32), file)
    (cap,) = (each for each in footage.overlay.caps if each.label == "W")
    corner = cap.left + 3, WIDTH * 18 // 32 - cap.bottom - 3
    frames = [(each.info["duration"], each.convert("RGB")) for each in ImageSequence.Iterator(Image.open(file))]
    shown = [(duration, frame.getpixel(corner)[0] > 150) for duration, frame in frames]
    assert shown == [(1000 / RATE, row in HELD["w"]) for row in range(28, 32)]


def test_no_two_controls_of_an_overlay_overlap():
    names = [*"wasdqerf123456", "space", "shift", "mouse_left", "mouse_right", "wheel", "pad_south", "pad_axis_x"]
    values = np.ones((2, len(names) + 1))
    values[1, -2], values[:, -1] = -0.5, 0
    caps, covered = lay_out([*names, "unused"], values).caps, np.zeros((270, WIDTH), int)
    for cap in caps:
        covered[cap.bottom : cap.bottom + cap.height, cap.left : cap.left + cap.width] += 1
    assert np.count_nonzero(covered) == sum(cap.width * cap.height for cap in caps)
    assert sorted(cap.column for cap in caps) == list(range(len(names)))
    assert {names[cap.column] for cap in caps if cap.reach} == {"wheel", "pad_axis_x"}
