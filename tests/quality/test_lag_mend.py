import numpy as np
import pyarrow.parquet as pq
import pytest

from playmill.config.clocks import lag_as_lines, read_clocks, read_lags
from playmill.model.errors import SettingsError
from playmill.versions.manifest import read_manifest


def write_edits(project, *lines):
    (project.folder / "edits.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")


def samples_of(version):
    """Returns (label, split) by (recording, row)."""
    manifest = read_manifest(version)
    return {
        (row["recording"], row["index"]): (row["label"], name)
        for name, split in manifest.splits.items()
        for row in pq.read_table(version / split.labels.file).to_pylist()
    }


@pytest.mark.parametrize(("lag", "timing"), [(2, "same"), (-1, "same"), (1, "previous"), (-3, "previous")])
def test_actions_move_within_each_episode_and_splits_and_cuts_stay(project, build, lag, timing):
    rng, starts = np.random.default_rng(0), np.arange(60) % 20 == 0
    plays = {
        f"{n}.npz": {"obs": rng.random((60, 3)), "actions": rng.integers(9, size=60), "episode_starts": starts}
        for n in range(3)
    }
    cut = "[[cut]]", 'recording = "1.npz"', "rows = [25, 30]"
    write_edits(project, *cut)
    before = samples_of(build(plays, action_timing=timing)[0])
    write_edits(project, *cut, *lag_as_lines("1.npz", lag))
    version = build(action_timing=timing)[0]

    expected = {key: value for key, value in before.items() if key[0] != "1.npz"}
    for (path, row), (_, split) in before.items():
        if path == "1.npz" and (source := row + (timing == "previous") + lag) // 20 == row // 20:
            expected[path, row] = plays[path]["actions"][source], split
    assert samples_of(version) == expected
    assert ("1.npz", 27) not in expected
    assert [each.action_lag for each in read_manifest(version).sources] == [0, lag, 0]
    assert read_manifest(version).dropped["action_lag"] == len(before) - len(expected) > 0


def test_the_lines_in_the_remedy_end_the_finding_and_a_wrong_lag_is_corrected(project, build, plays):
    plays["day/3.npz"]["actions"] = np.roll(plays["day/3.npz"]["actions"], 2)
    (finding,) = build(plays)[1]
    assert (finding.kind, finding.recording, finding.lag) == ("action_lag", "day/3.npz", 2)
    write_edits(project, *finding.remedy.split("`")[1::2])
    assert build()[1] == []
    write_edits(project, *lag_as_lines("day/3.npz", 1), *lag_as_lines("day/0.npz", -1))
    assert {each.recording: each.lag for each in build()[1]} == {"day/3.npz": 2, "day/0.npz": 0}


def test_a_lag_for_no_recording_is_warned_of(project, build, plays):
    write_edits(project, *lag_as_lines("gone.npz", 1))
    build(plays)
    assert "clock_matches_nothing" in [each.code for each in project.look().selection.warnings]


@pytest.mark.parametrize(
    "fields",
    ["action_lag = 1.5", "action_lag = true", "action_lag = 100000", "action_lag = 1\nvideo_start = 2.0"],
)
def test_a_bad_lag_is_refused(project, fields):
    write_edits(project, "[[sync]]", 'recording = "a.npz"', fields)
    with pytest.raises(SettingsError):
        read_lags(project.folder / "edits.toml")


def test_a_recording_may_have_a_clock_and_one_lag(project):
    file, lines = project.folder / "edits.toml", lag_as_lines("a.csv", -2)
    write_edits(project, *lines, *lines[:2], "video_start = 3.0")
    assert (read_lags(file), read_clocks(file)["a.csv"].video_start) == ({"a.csv": -2}, 3)
    write_edits(project, *lines, *lines)
    with pytest.raises(SettingsError):
        read_lags(file)
