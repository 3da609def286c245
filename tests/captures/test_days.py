import datetime
import os
import shutil

import pytest

from playmill.captures.paths import day_in


def set_modified(path, *when):
    moment = datetime.datetime(*when).timestamp()
    os.utime(path, (moment, moment))


def days(project):
    return {path: verdict.day for path, verdict in project.verdicts().items()}


@pytest.mark.parametrize(
    "path",
    [
        "2020-04-03/a.npz",
        "2020_04_03/a.npz",
        "2020.04.03/a.npz",
        "20200403/a.npz",
        "2020/04/03/a.npz",
        "gta/run2020-04-03T21-30/train/a.npz",
        "lap_20200403_213000.npz",
        "lap_202004032130.npz",
        "lap_20200403213059.npz",
    ],
)
def test_a_year_first_date_is_found_in_any_spelling(path):
    assert day_in(path) == "2020-04-03"


@pytest.mark.parametrize(
    "path",
    [
        "2019-01-01/2020-04-03/a.npz",
        "2021-12-31/lap_20200403.npz",
        "2021/12/31/20200403/a.npz",
        "20200403/20201399.npz",
    ],
)
def test_the_real_date_nearest_the_file_wins(path):
    assert day_in(path) == "2020-04-03"


@pytest.mark.parametrize(
    "name", ["03-04-2020", "2020-04", "2020-04_03", "2021-02-29", "120200403", "202004031", "1585950000", "12340403"]
)
def test_other_numbers_are_not_dates(name):
    assert day_in(f"{name}/a.npz") is None


def test_a_date_above_the_capture_folder_does_not_count(project):
    project.record("2019-01-01/a.npz", seed=0)
    set_modified(project.captures / "2019-01-01/a.npz", 2021, 6, 7, 12)
    assert project.verdicts(captures="captures/2019-01-01")["a.npz"].day == "2021-06-07"


@pytest.mark.parametrize("hour", [0, 23])
def test_an_undated_file_takes_its_local_modification_date(project, hour):
    project.record("a.npz", seed=0)
    set_modified(project.captures / "a.npz", 2021, 6, 7, hour, 30)
    assert {sample["day"] for sample in project.samples()} == {"2021-06-07"}


def test_touching_copying_or_moving_an_undated_file_keeps_its_day(project):
    project.record("a.npz", seed=0)
    original = project.captures / "a.npz"
    set_modified(original, 2021, 6, 7, 12)
    project.verdicts()
    original.touch()
    shutil.copyfile(original, project.captures / "copy.npz")
    assert days(project) == {"a.npz": "2021-06-07", "copy.npz": "2021-06-07"}
    original.rename(project.captures / "moved.npz")
    assert days(project) == {"copy.npz": "2021-06-07", "moved.npz": "2021-06-07"}


def test_new_content_under_an_old_name_has_its_own_day(project):
    for seed, day in [(0, 7), (1, 8)]:
        project.record("a.npz", seed=seed)
        set_modified(project.captures / "a.npz", 2021, 6, day, 12)
        assert days(project) == {"a.npz": f"2021-06-0{day}"}


def test_a_date_in_the_path_beats_the_remembered_day(project):
    project.record("a.npz", seed=0)
    project.verdicts()
    (project.captures / "a.npz").rename(project.captures / "20200403.npz")
    assert days(project) == {"20200403.npz": "2020-04-03"}
