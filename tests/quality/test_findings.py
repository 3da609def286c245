import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from playmill.formats.registry import readers
from playmill_cli.main import app
from support.recordings import save_rows, tedd_rows

BAD, PART, WHOLE = "day/3.npz", slice(50, 110), slice(0, 200)


def frozen(plays, bad):
    bad["obs"][PART] = bad["obs"][PART.start]


def black(plays, bad):
    bad["obs"][PART] = np.random.default_rng(0).integers(0, 3, bad["obs"][PART].shape)


def idle(plays, bad):
    frozen(plays, bad)
    bad["actions"][PART] = 0


def dead_key(plays, bad):
    bad["actions"][PART][bad["actions"][PART] == 2] = 0
    bad["actions"][[PART.start - 1, PART.stop]] = 2


def stuck_key(plays, bad):
    bad["actions"][PART] = 1
    bad["actions"][[PART.start - 1, PART.stop]] = 2


def repeats(plays, bad):
    for name, column in bad.items():
        column[PART] = plays["day/0.npz"][name][100:160]


def changing(name, change):
    return lambda plays, bad: bad.update({name: change(bad[name])})


FAULTS = [
    ("frozen", frozen, PART, "stays the same for 60 rows", 'drop = ["frozen"]'),
    ("black", black, PART, "blank for 60 rows", 'drop = ["black"]'),
    ("idle", idle, PART, "no key is pressed for 60 rows", 'drop = ["idle"]'),
    ("dead_key", dead_key, PART, "class 2 is not used for 60 rows", "still sees the keys"),
    ("stuck_key", stuck_key, PART, "class 1 is held for 60 rows", "keys being released"),
    ("repeats", repeats, PART, "60 rows repeat earlier ones of day/0.npz", 'drop = ["repeats"]'),
    ("action_lag", changing("actions", lambda a: np.roll(a, -3)), WHOLE, "3 steps early", "action_lag = -3"),
    ("swapped_channels", changing("obs", lambda o: o[..., ::-1]), WHOLE, "red and blue swapped", "channel order"),
    ("upside_down", changing("obs", lambda o: o[:, ::-1]), WHOLE, "upside down", "flip_vertical"),
    ("darker", changing("obs", lambda o: o // 2), WHOLE, "0.5 times as bright", "brightness"),
    ("brighter", changing("obs", lambda o: o + o // 5 * 2), WHOLE, "1.4 times as bright", "brightness"),
    ("label_meaning", changing("actions", lambda a: -a % 3), WHOLE, "class 1 does here what class 2", "same controls"),
]


def paste(project, setting):
    (project.folder / "playmill.toml").write_text(setting, encoding="utf-8")


def test_clean_recordings_have_no_finding(build, plays):
    assert build(plays)[1] == []


@pytest.mark.parametrize(("kind", "spoil", "rows", "evidence", "remedy"), FAULTS, ids=[each[0] for each in FAULTS])
def test_a_fault_is_told_once_and_its_setting_removes_it(project, build, plays, kind, spoil, rows, evidence, remedy):
    spoil(plays, plays[BAD])
    (finding,) = build(plays)[1]
    assert (finding.kind, finding.recording, slice(finding.start, finding.stop)) == (kind, BAD, rows)
    assert evidence in finding.evidence
    assert remedy in finding.remedy
    paste(project, finding.setting)
    assert build()[1] == []


def test_a_folder_that_counts_its_labels_from_one_is_found_and_excluded_whole(project, build, plays):
    for seed in (3, 4):
        moved = plays[f"other/{seed}.npz"] = plays.pop(f"day/{seed}.npz")
        moved["actions"] += 1
    found = [finding for finding in build(plays)[1] if finding.kind == "label_range"]
    assert [finding.recording for finding in found] == ["other/3.npz", "other/4.npz"]
    assert found[0].evidence == "the label runs from 1 to 3 here, and from 0 to 2 elsewhere."
    paste(project, found[0].setting)
    assert build()[1] == []


def test_actions_one_step_late_are_mended_by_the_timing(project, build, plays):
    for each in plays.values():
        each["actions"] = np.roll(each["actions"], 1)
    found = build(plays)[1]
    assert [(each.kind, each.setting) for each in found] == [("action_lag", 'action_timing = "previous"')] * 5
    paste(project, found[0].setting)
    assert build()[1] == []


def test_a_setting_excludes_only_its_own_recording_whatever_the_name(project, build, plays):
    plays = dict(zip(["[a]é.npz", "aé.npz", "b/[a]é.npz", "c.npz", "d.npz"], plays.values(), strict=True))
    plays["[a]é.npz"]["obs"] //= 2
    (finding,) = build(plays)[1]
    paste(project, finding.setting)
    assert [path for path, verdict in project.verdicts().items() if verdict.status == "excluded"] == ["[a]é.npz"]


@pytest.mark.parametrize(("length", "kinds"), [(19, []), (20, ["frozen"])])
def test_a_stretch_counts_from_twenty_rows(build, plays, length, kinds):
    plays[BAD]["obs"][50 : 50 + length] = plays[BAD]["obs"][50]
    assert [finding.kind for finding in build(plays)[1]] == kinds


def test_slow_motion_is_not_frozen(build):
    obs = np.random.default_rng(0).normal(size=(300, 3))
    obs[100:160] = np.linspace(-3, 3, 60)[:, None]
    assert build({"a.npz": {"obs": obs, "actions": np.arange(300) % 2}})[1] == []


def test_repeats_say_how_many_cross_the_splits(project, build):
    rows = project.record("a/train/a.npz", seed=0, count=9)
    save_rows(project.captures / "b/train/b.npz", [*tedd_rows(1, 9), *rows[:3]])
    save_rows(project.captures / "c/test/c.npz", [*tedd_rows(2, 9), *rows[3:5]])
    assert [(finding.recording, finding.evidence) for finding in build()[1]] == [
        ("b/train/b.npz", "3 rows repeat earlier ones of a/train/a.npz."),
        ("a/train/a.npz", "2 rows repeat those of c/test/c.npz, and 2 of them cross the splits."),
    ]


def test_known_states_in_a_new_order_are_not_repeats(build):
    states = np.random.default_rng(0).integers(6, size=400)
    assert build({"a.npz": {"obs": np.eye(6)[states], "actions": states % 2}})[1] == []


def test_a_class_that_a_split_lacks_is_named(build):
    rng = np.random.default_rng(0)
    classes = {"train": 3, "dev": 2, "test": 3}
    plays = {f"{s}/a.npz": {"obs": rng.random((12, 2)), "actions": np.arange(12) % n} for s, n in classes.items()}
    (finding,) = build(plays)[1]
    assert (finding.kind, finding.recording, finding.setting) == ("missing_class", None, None)
    assert finding.evidence == "The dev split has no sample of class 2."


def test_findings_reach_the_warnings_and_a_repair_gives_the_same_table(project, build, plays, monkeypatch):
    frozen(plays, plays[BAD])
    black(plays, plays["day/1.npz"])
    version, found = build(plays)
    monkeypatch.chdir(project.folder)
    answer = json.loads(CliRunner().invoke(app, ["run", "--set", "device=cpu", "--json"]).stdout)
    warned = {each["path"]: each["warnings"] for each in answer["recordings"] if each["warnings"]}
    assert warned == {finding.recording: [str(finding)] for finding in found}
    assert warned[BAD][0].startswith("rows 50 to 109: ")

    table = version / "findings.parquet"
    before = table.read_bytes()
    table.unlink()
    shutil.rmtree(project.store / "sessions")
    assert CliRunner().invoke(app, ["verify", "--repair"]).exit_code == 0
    assert table.read_bytes() == before


def test_auditing_and_dropping_read_each_recording_once(build, plays, monkeypatch):
    reader, read = readers()["arrays"], []
    counting = replace(reader, read=lambda source, sink: read.append(source.path.name) or reader.read(source, sink))
    monkeypatch.setattr("playmill.sessions.reading.reader_for", lambda source: counting)
    frozen(plays, plays[BAD])
    assert build(plays)[1]
    assert not build(drop=["frozen", "repeats"])[1]
    assert sorted(read) == [f"{seed}.npz" for seed in range(5)]
