"""Columns from tables, from the recordings, from the rewards and from labels."""

import json

import numpy as np
import pandas as pd
import pytest

import playmill
from playmill.model.errors import PlaymillError, SettingsError
from support.columns import labels_of, record
from support.editing import table, write_edits


def two_recordings(project):
    record(project, "2026-01-01/Zoë.npz", 100), record(project, "2026-01-02/b.npz", 200)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("recording,own\n2026-01-01/Zoë.npz,ann\n", ["ann"] * 9 + [""] * 9),
        ("\ufeffrecording;player\r\n2026-01-01\\Zoe\u0308.npz;1,5\r\n2026-01-02/b.npz;2\r\n", [1.5] * 9 + [2] * 9),
        (",Recording,Episode,q\n0,2026-01-02/b.npz,1.0,3\n", [None] * 14 + [3] * 4),
        ("day,own,other\n2026-01-02,7,1\n2026-01-01,8,1\n", [8] * 9 + [7] * 9),
        ("recording,episode,own\n2026-01-02/b.npz,1,3\n", [None] * 14 + [3] * 4),
        ("recording,episode,index,own\n2026-01-02/b.npz,1,8,x\n2026-01-02/b.npz,1,9,y\n", [""] * 17 + ["x"]),
    ],
)
def test_a_table_is_joined_by_the_keys_that_it_has(project, text, wanted):
    two_recordings(project)
    (project.folder / "own.csv").write_text(text, encoding="utf-8", newline="")
    own = labels_of(project.build(columns={"own": "own.csv"})).own
    assert [None if pd.isna(each) else each for each in own] == wanted


@pytest.mark.parametrize(("key", "suffix"), [("sample_id", "parquet"), ("sample_id", "csv"), ("episode_id", "jsonl")])
def test_a_table_that_pandas_made_from_the_labels_comes_back_in_place(project, key, suffix):
    two_recordings(project)
    labels = labels_of(project.build())
    made = labels[[key]].drop_duplicates().sample(frac=1, random_state=0)
    made["own"] = [np.float32([each % 97, 1]) if suffix == "parquet" else each % 97 for each in made[key]]
    file = project.folder / f"own.{suffix}"
    writers = {"parquet": made.to_parquet, "csv": made.to_csv}
    writers.get(suffix, lambda path: made.to_json(path, orient="records", lines=True))(file)
    own = np.stack(labels_of(project.build(columns={"own": file.name})).own)
    assert own.reshape(18, -1)[:, 0].tolist() == (labels[key] % 97).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "recording,own\n2026-01-02/b.npz,1\n2026-01-02/b.npz,2\n",
        "recording,own\nb.npz,1\n",
        "episode,own\n0,1\n",
        "recording,index,own\n2026-01-02/b.npz,0,1.5\n2026-01-02/b.npz,1,2\n2026-01-02/b.npz,2,(3)\n",
        "recording,own\n2026-01-02/b.npz,Zoë\n",
        "index,recording,own\n0,2026-01-02/b.npz,1\n1,c.npz,2\n",
        "recording,row,own\n2026-01-02/b.npz,3,1\n",
        "sample_id,own\n1.23457E+18,1\n",
        "recording,one,two\n2026-01-02/b.npz,1,2\n",
    ],
)
def test_a_table_that_is_ambiguous_or_matches_nothing_is_refused(project, text):
    two_recordings(project)
    (project.folder / "own.csv").write_text(text, encoding="cp1252")
    with pytest.raises(SettingsError, match=r"own\.csv"):
        project.build(columns={"own": "own.csv"})


def test_an_unread_member_becomes_a_column_though_its_recording_has_left(project):
    health, places = np.arange(9) ** 2, np.arange(18.0).reshape(9, 2)
    record(project, "a.npz", 100, health=health, **{"infos/place": places}, room=list("abcdefghi"))
    record(project, "b.npz", 200)
    project.build(keep_missing=True)
    (project.captures / "a.npz").unlink()
    labels = labels_of(project.build(keep_missing=True, columns={"hp": "health", "at": "infos/place", "room": "room"}))
    assert np.array_equal(labels.hp, np.r_[health, [np.nan] * 9], equal_nan=True)
    assert np.array_equal(np.stack(labels["at"]), np.r_[places, np.full((9, 2), np.nan)], equal_nan=True)
    assert labels.room.tolist() == [*"abcdefghi", *[""] * 9]


def arrays_in(layout):
    """Returns arrays and settings for which the member `tag` is twice the observation in the same row."""
    seen, taken = np.arange(24.0), np.arange(24) % 3
    if layout == "environments":
        arrays = {"obs": seen.reshape(8, 3, 1), "actions": taken.reshape(8, 3), "tag": 2 * seen.reshape(8, 3)}
        return arrays, {"arrays": {"axes": "steps,envs"}}
    if layout == "resampled":
        return {"obs": seen[:, None], "actions": taken, "time": seen / 10, "tag": 2 * seen}, {"rate": 4}
    steps = 7 if layout == "last observations" else 8
    arrays = {"obs": seen.reshape(3, 8, 1), "actions": taken.reshape(3, 8)[:, :7]}
    return arrays | {"tag": 2 * seen.reshape(3, 8)[:, :steps]}, {"arrays": {"axes": "episodes,steps"}}


@pytest.mark.parametrize("layout", ["environments", "resampled", "last observations", "one for each observation"])
def test_an_unread_member_stays_with_its_observation(project, layout):
    arrays, settings = arrays_in(layout)
    project.record_arrays("a.npz", **arrays)
    write = "def seen(batch):\n    return batch['obs'][:, 0]"
    (project.folder / "own.py").write_text(write)
    labels = labels_of(project.build(columns={"tag": "tag", "seen": "own.py:seen"}, **settings))
    assert labels.seen.nunique() == len(labels) > 8
    assert labels.tag.tolist() == (2 * labels.seen).tolist()


def test_a_blank_or_na_cell_of_a_log_is_unknown_and_not_zero(project):
    cells = ["5", "", "7", "n/a", "9", "3"]
    rows = "".join(f"{row}.5,{row % 2},{cell},{cell.replace('n/a', '')}\n" for row, cell in enumerate(cells))
    (project.captures / "a.csv").write_text(f"obs,action,ammo,gold\n{rows}")
    labels = labels_of(project.build(columns={"ammo": "ammo", "gold": "gold"}))
    assert np.array_equal(labels[["ammo", "gold"]].T, [[5, np.nan, 7, np.nan, 9, 3]] * 2, equal_nan=True)


def test_recordings_that_disagree_on_a_members_kind_are_named(project):
    record(project, "a.npz", 100, own=np.arange(9) % 4), record(project, "b.npz", 200, own=list("abcdefghi"))
    with pytest.raises(PlaymillError, match=r"numbers from a\.npz, and text from b\.npz"):
        project.build(columns={"own": "own"})


def test_a_recorders_info_becomes_columns_and_gets_no_role(project):
    with playmill.Recorder(project.captures) as recorder:
        for step in range(1500):  # More than one block.
            info = {"player": "é" * (step // 500 + 1), "state": [step, 0.5], "lives": 3, "actions": step % 2 == 0}
            recorder.add([step, 1.0], step % 3, info=info | ({"boss": step} if step == 1200 else {}))
        recorder.end_episode([0, 0.0])
    data, steps = playmill.open_dataset(project.build()), np.arange(1500)
    batch = data[np.argsort(data.labels["index"])]
    assert batch.keys() == {"sample_id", "obs", "label", "reward", "player", "state", "lives", "actions", "boss"}
    assert batch["player"].tolist() == ["é" * (step // 500 + 1) for step in steps]
    assert (batch["label"].tolist(), batch["state"][:, 0].tolist()) == ((steps % 3).tolist(), steps.tolist())
    assert (batch["lives"].dtype, batch["actions"].tolist()) == (np.int64, (steps % 2 == 0).tolist())
    assert np.array_equal(batch["boss"], np.where(steps == 1200, steps, np.nan), equal_nan=True)


@pytest.mark.parametrize(
    "info", [{"reward": 1}, {"a b": 1}, {"own": "text"}, {"own": [1, 2]}, {"more": {"a": 1}}, [1], {"id": 2**60}]
)
def test_a_recorder_refuses_info_that_no_column_can_hold_and_keeps_the_steps_before(project, info):
    with playmill.Recorder(project.captures) as recorder:
        recorder.add([0.0], 0, info={"own": 1}), recorder.add([1.0], 1, info={"own": 2.5})
        with pytest.raises(ValueError, match="info"):
            recorder.add([2.0], 0, info=info)
    assert labels_of(project.build()).own.tolist() == [1, 2.5]


@pytest.mark.parametrize("timing", ["same", "previous"])
def test_return_to_go_adds_the_rest_of_the_episode_as_it_was_played(project, timing):
    rewards, ends = 2.0 ** np.arange(9), [5] * 5 + [9] * 4
    record(project, "a.npz", 100, rewards=rewards), record(project, "b.npz", 200)
    write_edits(project, table(recording="a.npz", rows=[2, 3]))
    labels = labels_of(project.build(columns={"togo": "return_to_go"}, action_timing=timing))
    own = labels[labels.recording == "a.npz"]
    assert own.togo.tolist() == [rewards[row + (timing == "previous") : ends[row]].sum() for row in own["index"]]
    assert labels.togo.isna().tolist() == (labels.recording == "b.npz").tolist()


def label(**fields):
    return "[[label]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def test_labels_set_tasks_and_columns_and_the_later_wins(project):
    record(project, "a.npz", 100, health=np.arange(9) % 4)
    before = labels_of(project.build())
    (project.folder / "edits.toml").write_text(
        label(recording="a.npz", rows=[0, 3], task="chop", boss=True, grade=1)
        + label(recording="a.npz", rows=[2, 4], task="mine", hp=0.5, who="ann")
    )
    version = project.build(columns={"hp": "health"})
    labels = labels_of(version)
    assert labels.task.tolist() == ["chop", "chop", "mine", "mine", *before.task[4:]]
    assert labels.boss.tolist() == [True] * 3 + [False] * 6
    assert np.array_equal(labels.grade, [1] * 3 + [np.nan] * 6, equal_nan=True)
    assert labels.hp.tolist() == [0, 1, 0.5, 0.5, 0, 1, 2, 3, 0]
    assert labels.who.tolist() == ["", "", "ann", "ann", *[""] * 5]
    assert labels.split.tolist() == before.split.tolist()
    assert pd.read_parquet(version / "episodes.parquet").task.tolist() == ["chop", before.task[5]]


def test_text_in_info_stays_text_and_a_key_can_be_left_out(project):
    for level in (1, "one"):
        with playmill.Recorder(project.captures) as recorder:
            for step, player in enumerate(["007", None, "008"]):
                recorder.add([step, len(str(level))], step, info={"player": player, "level": level})
    labels = labels_of(project.build(columns={"level": ""}))
    assert (labels.player.tolist(), "level" in labels) == (["007", "", "008"] * 2, False)


def test_spare_members_that_are_odd_do_no_harm(project, monkeypatch):
    monkeypatch.setattr("playmill.formats.layout.spare._MOST_VALUES", 30)
    record(project, "a.npz", 100, wide=np.ones((9, 3)), chat=["gg \ud83d"] * 9, hp=np.arange(9) % 2)
    version, warnings = project.build_and_warn(columns={"chat": "chat", "hp": "hp"})
    assert labels_of(version).chat.tolist() == ["gg ?"] * 9
    assert [each.text.split(".")[0] for each in warnings if each.code == "arrays_left_unread"] == ["Left unread: wide"]
    with pytest.raises(SettingsError, match="wide"):
        project.build(columns={"wide": "wide"})


def test_a_member_whose_episodes_have_other_lengths_is_not_shifted_into_place(project):
    arrays = {}
    for number, rows in enumerate((6, 4)):
        own = {"obs": np.arange(5.0)[:, None] + 9 * number, "actions": np.arange(5) % 2, "hp": np.arange(rows)}
        arrays |= {f"demo_{number}/{name}": values for name, values in own.items()}
    project.record_arrays("a.npz", **arrays)
    with pytest.raises(SettingsError, match="hp"):
        project.build(columns={"hp": "hp"})


def test_a_push_has_no_label_of_rows_that_were_cut(project, cli):
    record(project, "a.npz", 100)
    write_edits(project, table(recording="a.npz", rows=[3, 5]), label(recording="a.npz", rows=[3, 5], task="hunter2"))
    project.build()
    assert cli("push", f"file://{project.folder}/pushed").exit_code == 0
    assert not [
        file for file in (project.folder / "pushed").rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()
    ]
    assert len(playmill.open_dataset(f"file://{project.folder}/pushed")) > 0
