import shutil

import numpy as np
import pytest

from support.editing import joined, labels_of, part, play, table, write_edits


def test_diff_tells_each_kind_of_change(cli, project):
    for seed, name in enumerate(("kept", "gone", "grown", "cut", "pinned")):
        project.record_arrays(f"{name}.npz", **play(seed, (20,)))
    before = project.build(split={"dev": 0, "test": 0})
    cli("tag", "old")
    (project.captures / "gone.npz").unlink()
    (project.captures / "test").mkdir()
    (project.captures / "pinned.npz").rename(project.captures / "test/pinned.npz")
    project.record_arrays("grown.npz", **joined(play(2, (20,)), play(8, (10,))))
    project.record_arrays("new.npz", **play(9, (30,)) | {"actions": np.ones(30, int)})
    write_edits(project, table(recording="cut.npz", rows=[0, 4], note="slow start"))
    after = project.build(split={"dev": 0, "test": 0}, stack=2)

    found = cli("diff", "old", after.name[:8], "--json").answer

    assert found["versions"] == [before.name, after.name]
    assert found["recordings"] == {
        "added": ["new.npz"],
        "removed": ["gone.npz"],
        "changed": ["grown.npz"],
        "moved": [["pinned.npz", "test/pinned.npz"]],
    }
    episodes = found["episodes"]
    assert [(each["recording"], each["episode"]) for each in episodes["added"]] == [("grown.npz", 1), ("new.npz", 0)]
    assert [each["recording"] for each in episodes["removed"]] == ["gone.npz"]
    assert [(new["recording"], old["steps"], new["steps"]) for old, new in episodes["changed"]] == [("cut.npz", 20, 16)]
    assert [(old["split"], new["split"]) for old, new in episodes["moved"]] == [("train", "test")]
    assert found["splits"] == {"train": [100, 96], "test": [0, 20]}
    assert found["settings"] == {"stack": [1, 2]}
    assert [each["rows"] for each in found["edits"]["added"]] == [[0, 4]]
    shares = [np.mean([row["label"] for row in labels_of(version)]) for version in (before, after)]
    assert found["class_shares"]["1"] == pytest.approx(shares)

    text = cli("diff", before).stdout
    assert "test/pinned.npz, episode 0: train -> test" in text
    assert "cut of rows [0, 4] of cut.npz" in text
    assert "They have the same" in cli("diff", "LATEST").stdout
    assert cli("diff", "nowhere").exit_code == 2


def test_a_change_inside_a_recipe_is_a_change_of_settings(cli, project):
    project.record_arrays("a.npz", **play(0))
    before = project.build(recipe={"mean": 1})
    project.build(recipe={"mean": 2})
    assert cli("diff", before, "--json").answer["settings"] == {"recipe.mean": [1, 2]}


def test_a_store_of_format_1_takes_a_cut_and_differs_by_that_alone(cli, project, repository):
    shutil.copytree(repository / "tests/stores/format-1-episodes", project.folder, dirs_exist_ok=True)
    before = project.store / "datasets" / (project.store / "datasets/LATEST").read_text().strip()
    row = labels_of(before)[0]
    write_edits(project, table(recording=row["recording"], rows=[row["index"], row["index"] + 1]))
    project.build(split={"dev": 0.2, "test": 0.2})
    found = cli("diff", before, "--json").answer
    assert not any(found["recordings"].values())
    assert found["settings"] == {}
    ((old, new),) = found["episodes"].pop("changed")
    assert (new["recording"], new["episode"], old["steps"] - new["steps"]) == (row["recording"], row["episode"], 1)
    # Release 1 let copies in this store leak, and they now join their originals' split.
    assert {episode["episode"] for episode, _ in found["episodes"].pop("moved")} <= {*range(5), *range(15, 20)}
    assert not any(found["episodes"].values())


def test_a_trim_that_numbers_the_episodes_afresh_is_no_move(cli, project):
    project.record_arrays("a.npz", **(whole := play(0, (20,) * 10)))
    before = project.build(split={"dev": 0.3, "test": 0.3})
    old = {row["episode"]: row["split"] for row in labels_of(before)}
    first = next(number for number in range(1, 10) if old[number] != old[0])
    project.record_arrays("a.npz", **part(whole, slice(20 * first + 5, None)))
    project.build(split={"dev": 0.3, "test": 0.3})
    episodes = cli("diff", before, "--json").answer["episodes"]
    assert [(was["episode"], now["episode"], now["steps"]) for was, now in episodes["changed"]] == [(first, 0, 15)]
    assert (episodes["moved"], [each["episode"] for each in episodes["removed"]]) == ([], list(range(first)))
