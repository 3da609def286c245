"""Which clock is taken, given what the user, the files and the pictures say."""

import tomllib
from types import SimpleNamespace

import numpy as np
import pytest

from events.playing import START, as_json_lines, iso, play, pynput, right_reading
from playmill.formats.screen.clock import settle
from playmill.model.clock import Clock
from playmill.model.errors import RecordingError, SettingsError, SyncError
from playmill.timed.controls import Controls
from playmill.timed.sync import Match

PLAY = play()
LOG = {"play.jsonl": as_json_lines(pynput(PLAY))}
VIDEO = SimpleNamespace(times=np.arange(18_000) / 30, duration=600.0)
CANNOT_TELL, UNSURE = Match(None, 0, False, False), Match(Clock(video_start=7), 0.3, False, True)


def at(start, drift=0, fps=None):
    return Clock(video_start=start, drift=drift, fps=fps)


def sure(start, drift=0, speed=1):
    return Match(at(start, drift), 1, True, True, speed)


@pytest.mark.parametrize(
    ("log", "given", "stated", "match", "clock", "code"),
    [
        ((995, 1610), None, None, sure(1000, 0.001), at(1000, 0.001), None),
        ((995, 1610), None, None, UNSURE, at(7), "unknown_clock"),
        ((995, 1610), None, None, CANNOT_TELL, at(995), "unknown_clock"),
        ((995, 1910), None, None, sure(1000, speed=1.5), at(1000, fps=20), "false_frame_rate"),
        ((995, 1610), None, at(1000), sure(1000.04), at(1000), None),
        ((995, 1610), None, at(1000), sure(1000.04, 0.001), at(1000, 0.001), None),
        ((995, 1610), None, at(1000), sure(1002), at(1002), "clock_disagrees"),
        ((995, 1610), None, at(1000), UNSURE, at(1000), "clock_unconfirmed"),
        ((995, 1610), None, at(1000), CANNOT_TELL, at(1000), None),
        ((995, 1610), at(1001), at(1000), sure(1000), at(1001), "clock_unconfirmed"),
        ((995, 1610), at(1001), at(1000), sure(1001.02), at(1001), None),
        ((0, 601), None, None, sure(0.04), at(0), None),
        ((0, 620), None, None, sure(12), at(12), None),
        ((0, 601), None, None, CANNOT_TELL, at(0), None),
        ((0, 601), None, None, UNSURE._replace(can_tell=False), at(0), "clock_unconfirmed"),
        ((0, 601), None, None, UNSURE, at(0), "unknown_clock"),
        ((0, 900), None, None, CANNOT_TELL, at(0, fps=20), "false_frame_rate"),
    ],
)
def test_the_clock_that_is_taken_or_proposed(log, given, stated, match, clock, code):
    try:
        settled = settle(VIDEO, Controls({}, *log), match, given, stated)
        found = settled.clock, next((each.code for each in settled.doubts), None)
    except SyncError as error:
        found = error.clock, error.code
    assert found == (clock, code)


def test_a_paused_video_is_refused_with_the_place_of_the_pause_and_no_clock(record, project, monkeypatch):
    with pytest.raises(RecordingError, match="near 240 s"):
        settle(VIDEO, Controls({}, 995, 1610), UNSURE._replace(followed=(0, 240.2)), None, None)
    monkeypatch.setattr("playmill.timed.sync.find_clock", lambda *_: UNSURE._replace(followed=(0, 2)))
    record(LOG, None)
    (verdict,) = project.verdicts().values()
    assert (verdict.code, verdict.lines) == ("unknown_clock", ())


@pytest.mark.parametrize("match", [UNSURE, sure(1000)])
def test_a_given_clock_that_fits_only_a_part_is_warned_of_with_the_place(match):
    (doubt,) = settle(VIDEO, Controls({}, 995, 1610), match._replace(followed=(0, 240.2)), at(1000), None).doubts
    assert (doubt.code, "near 240 s" in doubt.text) == ("clock_unconfirmed", True)


def test_init_fails_if_no_screen_recording_can_be_used_but_still_writes_its_keys(record, project, cli, monkeypatch):
    monkeypatch.delenv("PLAYMILL_DEBUG")
    record(LOG, None)
    assert cli("init").exit_code == 1
    assert "w" in tomllib.loads((project.folder / "playmill.toml").read_text())["events"]["keys"]


def test_a_logs_zero_is_trusted_only_where_the_pictures_follow_it_but_a_stated_clock_throughout():
    log, match = Controls({}, 0, 601), sure(0.04)._replace(followed=(0, 590))
    assert settle(VIDEO, log, match, None, None).trusted == (0, 590)
    assert settle(VIDEO, log, match, None, at(0)).trusted == (0, np.inf)


def test_a_found_clock_is_trusted_only_where_the_pictures_follow_the_log(record, read, monkeypatch):
    monkeypatch.setattr("playmill.timed.sync.find_clock", lambda *_: sure(START)._replace(followed=(1, 3)))
    record(LOG, None)
    reading = read()
    assert (reading.left_out, reading.warnings) == ([*range(20), *range(60, 80)], ["steps_left_out"])
    np.testing.assert_array_equal(reading.actions[20:60], right_reading(PLAY)[20:60])


def test_a_refusals_lines_settle_it(record, project, cli):
    record({"day/play.jsonl": LOG["play.jsonl"]}, None, "day/play.mkv")
    (verdict,) = project.verdicts().values()
    assert verdict.code == "unknown_clock"
    assert tomllib.loads("\n".join(verdict.lines))["sync"][0]["recording"] == "day/play.jsonl"
    assert 'recording = "day/play.jsonl"' in cli("inspect", "captures/day/play.mkv").output

    (project.folder / "edits.toml").write_text("\n".join([*verdict.lines[:2], f"video_start = {START}"]))
    assert project.verdicts()["day/play.jsonl"].samples == 80
    clock = cli("inspect", "captures/day", "--json").answer["clock"]
    assert clock == {"video_start": START, "drift": 0, "fps": None, "confidence": None}


def test_a_line_of_the_log_or_a_date_may_say_when_the_video_began(record, read):
    record({"play.jsonl": as_json_lines([*pynput(PLAY), {"time": START, "type": "video_start"}])}, None)
    np.testing.assert_array_equal(read().actions, right_reading(PLAY))
    record(LOG, f"video_start = {iso(0)[:-6]}")
    assert read().clock == at(START)


def test_a_true_frame_rate_stretches_the_video(record, read):
    record({"play.jsonl": as_json_lines(pynput(PLAY, lambda ms: START + ms / 500))}, f"video_start = {START}\nfps = 30")
    np.testing.assert_array_equal(read().actions, right_reading(PLAY, step_ms=25))


def test_a_clock_that_misses_the_log_is_refused(record, read):
    record(LOG, f"video_start = {START * 1000}")
    assert read().code == "unknown_clock"


def test_a_clock_for_no_recording_is_warned_of(record, project):
    record(LOG)
    with (project.folder / "edits.toml").open("a") as file:
        file.write('[[sync]]\nrecording = "plya.jsonl"\nvideo_start = 1\n')
    assert [each.code for each in project.read().selection.warnings] == ["clock_matches_nothing"]


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("", "needs video_start"),
        ('video_start = "soon"', "video_start cannot be"),
        ("video_start = nan", "video_start cannot be"),
        ("video_start = 1\ndrift = 5", "drift cannot be"),
        ("video_strat = 1", "Did you mean video_start"),
        ('video_start = 1\n[[sync]]\nrecording = "./play.mkv"\nvideo_start = 2', "number 2"),
    ],
)
def test_a_bad_table_is_an_error_that_names_its_key(record, project, lines, named):
    record(LOG, lines + " ")
    with pytest.raises(SettingsError, match=named):
        project.look()
