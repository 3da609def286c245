"""Logs as people save them, the pictures that they name, and the three driving recorders."""

import numpy as np
import pytest

import playmill
from formats.writers import json_lines, numbered, numbers_in, picture, udacity_rows, write, write_tub, write_udacity
from playmill.formats.containers import pictures

HEADER = ["center", "left", "right", "steering", "throttle", "brake", "speed"]


def lines(rows, between=",", end="\n", decimal="."):
    return "".join(
        between.join(each if ".jpg" in each else each.replace(".", decimal) for each in row) + end for row in rows
    )


SAVED = {
    "plain": lines,
    "a header": lambda rows: lines([HEADER, *rows]),
    "a space after commas": lambda rows: lines([HEADER]) + lines(rows, ", "),
    "decimal commas": lambda rows: lines(rows, ", ", decimal=","),
    "decimal commas under a header": lambda rows: lines([HEADER]) + lines(rows, ", ", decimal=","),
    "Excel": lambda rows: "\ufeffsep=;\r\n" + lines([HEADER, *rows, [""] * 7], ";", "\r\n", ","),
    "tabs and old line ends": lambda rows: lines(rows, "\t", "\r"),
    "blank rows": lambda rows: "\n" + lines(rows, end="\r\r\n"),
    "quoted": lambda rows: lines([[f'"{each}"' for each in row] for row in rows], decimal=","),
    "no last line end": lambda rows: lines(rows).rstrip(),
    "two logs joined": lambda rows: lines([HEADER, *rows[:4], HEADER, *rows[4:]]),
    "pandas": lambda rows: lines([["", *HEADER], *([str(n), *row] for n, row in enumerate(rows))]),
    "Windows-1252": lambda rows: lines(rows).encode("cp1252"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_udacity_log_reads_the_same_however_it_was_saved(project, columns, saved):
    write(project.captures / "driving_log.csv", SAVED[saved](udacity_rows(project.captures, [6, 3])))
    found = columns()
    for camera, offset in {"frames": 0, "frames.left": 100, "frames.right": 200}.items():
        assert numbers_in(found[camera]) == list(range(offset, offset + 9))
    assert found["action"].tolist() == [[row / 64, 1, 0] for row in range(9)]
    assert found["obs"].ravel().tolist() == [np.float32(7.5e-6)] * 9
    assert found["recording"].tolist() == ["driving_log.csv/drive-0"] * 6 + ["driving_log.csv/drive-1"] * 3


def test_decimal_commas_between_bare_commas_name_the_doubt(project, rejection):
    write(project.captures / "driving_log.csv", lines(udacity_rows(project.captures, [6]), decimal=","))
    rejection("uneven_fields", "semicolons")


def test_half_a_last_line_waits_and_then_costs_its_row(project):
    write(project.captures / "driving_log.csv", lines(udacity_rows(project.captures, [6, 3]))[:-60])
    assert [each.status for each in project.verdicts(**{"watch.settle_seconds": 60}).values()] == ["valid", "waiting"]
    whole, cut = project.verdicts().values()
    assert (whole.warnings, cut.samples, cut.warnings[0].code) == ((), 2, "cut_last_line")


@pytest.mark.parametrize("version", [1, 2])
def test_a_tub_leaves_out_deleted_records_and_starts_an_episode_there(project, columns, version):
    write_tub(project.captures / "track/tub_1", [12, 5], deleted=[3, 4], version=version)
    found, kept = columns(), [0, 1, 2, *range(5, 17)]
    assert numbers_in(found["frames"]) == (found["action"][:, 0] * 64).tolist() == kept
    assert np.unique(found["recording"], return_counts=True)[1].tolist() == [3, 7, 5]
    assert (set(found["task"]), len(project.verdicts())) == ({"track"}, 3)


@pytest.mark.parametrize(("record", "cameras"), [(write_udacity, 3), (write_tub, 1)])
def test_a_new_drive_is_all_that_is_decoded_and_moves_no_other(project, monkeypatch, record, cameras):
    def placed():
        return {(each["sample_id"], each["split"]) for each in project.samples()}

    record(project.captures, [6, 5, 7, 4])
    before, decoded, decode = placed(), set(), pictures.decode
    monkeypatch.setattr(
        pictures, "decode", lambda data, *rest, **more: decoded.add(data) or decode(data, *rest, **more)
    )
    record(project.captures, [6, 5, 7, 4, 9])
    after = placed()
    assert (before <= after, len(after - before), len(decoded)) == (True, 9, 9 * cameras)


def test_an_edited_row_or_picture_changes_the_dataset(project, columns):
    write_udacity(project.captures, [4])
    columns()
    write(log := project.captures / "driving_log.csv", log.read_text().replace(",0.03125,", ",0.5,"))
    write(min(project.captures.glob("IMG/center*")), picture(numbered([77])[0], "JPEG"))
    found = columns()
    assert (found["action"][2, 0], numbers_in(found["frames"])) == (0.5, [77, 1, 2, 3])


@pytest.mark.parametrize(("log", "first"), [("data.csv", "samples/run/img_{}.png"), ("joystick.csv", "{}")])
def test_tensorkart_has_five_controls(project, columns, log, first):
    for number, frame in enumerate(numbered(range(4))):
        write(project.captures / f"run/img_{number}.png", picture(frame))
    write(project.captures / "run" / log, "".join(f"{first.format(n)},{n / 4},0,1,0,{n % 2}\n" for n in range(4)))
    found = columns()
    assert (numbers_in(found["frames"]), found["action"].tolist()) == (
        [0, 1, 2, 3],
        [[n / 4, 0, 1, 0, n % 2] for n in range(4)],
    )


def test_a_log_that_loses_both_its_last_line_and_a_picture_warns_of_each(project, warned):
    save_log(project.captures, [f"{n}.png" for n in range(4)])
    write(log := project.captures / "log.csv", log.read_text() + "/home/a/fra")
    (project.captures / "frames/1.png").unlink()
    assert list(warned()) == ["cut_last_line", "lost_pictures"]


def save_log(folder, names, where="frames", start=0):
    for name, frame in zip(names, numbered(range(start, start + len(names))), strict=True):
        write(folder / where / name, picture(frame))
    write(
        folder / "log.csv", "image,action\n" + "".join(f"/home/a/{where}/{name},{n}\n" for n, name in enumerate(names))
    )


@pytest.mark.parametrize(("timing", "seen"), [("same", [1, 2, 4, 6, 7]), ("previous", [1, 6])])
def test_a_missing_or_empty_picture_costs_its_row_and_no_stack_crosses_it(project, warned, columns, timing, seen):
    save_log(project.captures, [f"{n}.png" for n in range(8)])
    (project.captures / "frames/0.png").unlink()
    write(project.captures / "frames/3.png", b"")
    write(file := project.captures / "frames/5.png", file.read_bytes()[:60])
    assert "3 of 8" in warned()["lost_pictures"]
    found = columns(stack=2, action_timing=timing)
    assert (
        numbers_in(found["frames"][:, 1:])
        == found["index"].tolist()
        == (found["label"] - (timing == "previous")).tolist()
        == seen
    )
    assert numbers_in(found["frames"]) == [row - 1 if row in (2, 7) else 0 for row in seen]
    assert set(found["episode"]) == {0}


def test_a_lost_picture_is_not_taken_from_another_run_or_from_outside(project):
    for start, run in enumerate(["one", "two"]):
        save_log(project.captures / run, ["a.png", "b.png", "c.png"], start=10 * start)
    outside = (project.captures / "two/frames/b.png").rename(project.folder / "b.png")
    with (project.captures / "two/log.csv").open("a") as log:
        log.write(f"{outside},3\n../../b.png,4\n")
    assert [each.samples for each in project.verdicts().values()] == [3, 2]


def test_pictures_that_a_log_names_are_no_tedd_folder(project):
    save_log(project.captures, [f"1_{step}.jpg" for step in range(12)])
    assert {path: each.samples for path, each in project.verdicts().items()} == {"log.csv": 12}


def test_a_json_row_may_leave_out_the_keys_that_are_not_pressed(project, columns, warned):
    held = [{}, {"w": True}, {"w": True, "a": True}, {"a": True}]
    write(project.captures / "a.jsonl", json_lines({"state": [n, 1], "keys": keys} for n, keys in enumerate(held)))
    assert columns()["branches"].tolist() == [[0, 0], [0, 1], [1, 1], [1, 0]]
    assert "keys/s" in warned(arrays={"actions": ["keys/w", "keys/s"]})["control_never_used"]
    assert columns(arrays={"actions": ["keys/w", "keys/s"]})["branches"].tolist() == [[0, 0], [1, 0], [1, 0], [0, 0]]


def test_keys_in_words_are_buttons_in_sorted_order_or_as_they_are_listed(project, columns, rejection):
    held = [[], ["w"], ["w", "a"]]
    write(project.captures / "a.jsonl", json_lines({"state": [n, 1], "keys": keys} for n, keys in enumerate(held)))
    assert columns()["branches"].tolist() == [[0, 0], [0, 1], [1, 1]]
    assert rejection("unlisted_actions", arrays={"action_names": ["w"]}).endswith('`arrays.action_names = ["w", "a"]`')
    arrays = {"action_kind": "buttons", "action_names": ["w", "a", "s"]}
    assert columns(arrays=arrays)["branches"].tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]


def test_an_empty_cell_is_no_zero(project, rejection):
    write(project.captures / "a.csv", "obs_0,obs_1,action\n1,2,0.5\n3,4,\n5,6,0.25\n")
    rejection("missing_value", "action", "step 1")
    write(project.captures / "a.csv", "obs_0,obs_1,action\n1,2,0.5\n3,,1\n5,6,0.25\n")
    rejection("missing_value", "obs_1", "step 1")


STRAYS = {
    "notes.csv": "date,state,action\nMonday,tired,rest\nTuesday,fine,record\n",
    "positions.csv": "x,y\n1,2\n3,4\n",
    "thumbnails.csv": "image,score\na.png,1\nb.png,2\n",
    "config.json": '{"actions": ["left", "right"], "observations": [84, 84]}',
    "metrics.parquet": "not even a table",
    "model.pkl.gz": "nor a pickle",
    "preview.mp4": "nor a video",
    "empty.csv": "",
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_file_beside_recordings_is_no_rejection(project, name):
    project.record_arrays("a.npz", observations=np.eye(3), actions=np.arange(3))
    write(project.captures / name, STRAYS[name])
    write(project.captures / "losses.csv", "epoch,loss\n1,0.5\n2,0.25\n")
    snapshot = project.read()
    assert {each.status for each in snapshot.selection.verdicts} <= {"valid", "excluded"}
    assert [each.path for each in snapshot.selection.recordings] == ["a.npz"]


@pytest.mark.parametrize("timing", ["same", "previous"])
def test_the_recorded_return_has_the_reward_of_a_row_whose_picture_is_lost(project, cli, timing):
    for number in (0, 1, 2, 4, 5):
        write(project.captures / f"{number}.png", picture(numbered([number])[0]))
    rows = "".join(f"{number}.png,{number % 2},{10**number * bool(number)}\n" for number in range(6))
    write(project.captures / "log.csv", "image,action,reward\n" + rows)
    (episode,) = playmill.open_dataset(project.build(action_timing=timing)).episodes.to_dict("records")
    assert (episode["recorded_return"], episode["return"]) == (111_110, 110_110 if timing == "same" else 100_110)
    assert cli("inspect", "captures", "--json", f"--set=action_timing={timing}").answer["returns"]["max"] == 111_110
