"""Checks which of a tub's records are play, and that tubs from before and after Donkeycar 4.4 read alike."""

import json

import pytest

from formats.writers import numbers_in, write, write_tub
from playmill.formats.mirrors import known_mirror


def edit_records(tub, change):
    """Passes each record of a version 2 tub through `change`, with its number."""
    for catalog in tub.glob("*.catalog"):
        records = map(json.loads, catalog.read_text().splitlines())
        write(catalog, "".join(json.dumps(change(each["_index"], each)) + "\n" for each in records))


def as_in_4_4(tub):
    for file in (tub / "manifest.json", *tub.glob("*.catalog")):
        write(file, file.read_text().replace("user/angle", "user/steering"))


def on_autopilot(tub, numbers, mode="local"):
    edit_records(tub, lambda n, each: each | {"pilot/angle": -n / 64} | ({"user/mode": mode} if n in numbers else {}))


@pytest.mark.parametrize("steering", [None, "user/angle", "user/steering"])
def test_tubs_with_either_name_for_the_steering_share_a_dataset_that_can_be_mirrored(project, columns, steering):
    write_tub(project.captures / "a", [3])
    write_tub(project.captures / "b", [5])
    as_in_4_4(project.captures / "b")
    settings = {"arrays": {"actions": [steering, "user/throttle"]}} if steering else {}
    assert (columns(**settings)["action"] * [64, 1]).tolist() == [[n, 1] for n in (0, 1, 2, 0, 1, 2, 3, 4)]
    schema = project.read(**settings).selection.schema
    assert known_mirror(["donkeycar"], schema).negate == (steering or "user/angle",)


def test_a_tub_with_no_steering_is_rejected(project):
    write_tub(project.captures, [3])
    edit_records(project.captures, lambda _, each: {key: each[key] for key in each if key != "user/angle"})
    (verdict,) = project.verdicts().values()
    assert (verdict.status, "user/angle" in verdict.reason) == ("rejected", True)


@pytest.mark.parametrize("mode", ["local", "local_angle"])
def test_rows_that_the_autopilot_drove_are_no_samples_and_break_the_timeline(project, columns, warned, mode):
    write_tub(project.captures, [9])
    on_autopilot(project.captures, [0, 3, 4, 8], mode)
    found = columns()
    assert numbers_in(found["frames"]) == (found["action"][:, 0] * 64).tolist() == found["index"].tolist()
    assert (found["index"].tolist(), found["index"][found["truncated"]].tolist()) == ([1, 2, 5, 6, 7], [2, 7])
    assert "4 of 9" in warned()["autopilot"]


def test_resampled_steps_hold_none_of_the_autopilots_rows(project, columns):
    write_tub(project.captures, [20])
    on_autopilot(project.captures, range(7, 13))
    found = columns(rate=10)
    used = {*numbers_in(found["frames"]), *(found["action"][:, 0] * 64).tolist()}
    assert {0, 2, 4, 14, 16} <= used <= {*range(7), *range(13, 20)}


def test_the_autopilots_own_controls_can_be_learnt(project, columns):
    write_tub(project.captures, [4])
    on_autopilot(project.captures, range(4))
    assert (columns(arrays={"actions": ["pilot/angle"]})["action"][:, 0] * -64).tolist() == [0, 1, 2, 3]


def test_a_drive_that_only_the_autopilot_drove_is_rejected_alone(project):
    write_tub(project.captures / "tub", [4, 3])
    on_autopilot(project.captures / "tub", range(4))
    verdicts = project.verdicts()
    assert (verdicts["tub/drive-0"].code, verdicts["tub/drive-1"].samples) == ("no_play", 3)


def test_excluding_records_drops_them_and_moves_nothing_else(project):
    def by_record():
        return {round(each["action"][0] * 64): each for each in project.samples(split={"dev": 0.3, "test": 0.3})}

    write_tub(tub := project.captures / "tub", [8] * 6, version=1)
    before, excluded = by_record(), [2, 3, 12, 16, 17, 18, 19, 20, 21, 31]
    write(tub / "exclude.json", json.dumps(excluded[::-1]))
    after = by_record()
    assert sorted(after) == [n for n in range(48) if n not in excluded]
    for column, records in {"split": after, "recording": after, "sample_id": range(32, 48)}.items():
        assert [after[n][column] for n in records] == [before[n][column] for n in records]
    (tub / "exclude.json").unlink()
    assert len(by_record()) == 48


@pytest.mark.parametrize("content", ["[1, 2", '{"1": true}', '["record_1.json"]'])
def test_exclusions_that_cannot_be_understood_are_not_passed_over(project, rejection, content):
    write_tub(project.captures, [4], version=1)
    write(project.captures / "exclude.json", content)
    rejection("bad_exclusions", "exclude.json")
