"""The server's side of bulk decisions, lags, scores and search."""

import numpy as np

from playmill.config.clocks import read_lags
from playmill.edits.file import read_edits
from playmill.review.surprises import most_surprising
from support.editing import labels_of, part, play, rows_of


def test_many_cuts_are_made_together_or_not_at_all_and_each_is_found_by_a_new_store(project, review):
    arrays, file = play(0, (40,) * 6), project.folder / "edits.toml"
    project.record_arrays("a.npz", **arrays)
    page = review()
    shown = {"sessions": {"a.npz": page.session("a.npz")}}
    cuts = [{"decision": "cut", "recording": "a.npz", "episode": number} for number in (1, 3, 4, 6)]
    assert ("error" in page.ask("change", {"add": cuts} | shown), file.exists()) == (True, False)
    stamp = page.ask("stamp")
    assert len(page.ask("change", {"add": cuts[:3]} | shown)["undo"]["remove"]) == 3
    assert page.ask("stamp") != stamp

    (project.captures / "a.npz").unlink()
    project.record_arrays("b.npz", **part(arrays, slice(40, None)))
    assert rows_of(project.build(store=str(project.folder / "other")), "b.npz") == [*range(40, 80), *range(160, 200)]


def test_a_lag_is_written_changed_and_undone_beside_other_edits(project, review):
    project.record_arrays("a.npz", **play(0))
    project.build()
    page, file = review(), project.folder / "edits.toml"
    first = page.ask("sync", {"recording": "a.npz", "old": None, "new": {"action_lag": 2}})
    assert (first["lags"], first["unbuilt"], read_lags(file)) == ([{"recording": "a.npz", "lag": 2}], 1, {"a.npz": 2})
    page.add("a.npz", rows=[0, 5])
    second = page.ask("sync", {"recording": "a.npz", "old": {"action_lag": 2}, "new": {"action_lag": -1}})
    assert (page.ask("sync", first["undo"])["undo"], read_lags(file)) == (None, {"a.npz": -1})
    for answer in second, first:
        page.ask("sync", answer["undo"])
    assert (read_lags(file), len(read_edits(file))) == ({}, 1)


def test_search_goes_by_content_when_files_were_renamed_or_replaced_since_the_build(project, review):
    plays = [play(seed) for seed in range(3)]
    for arrays, row in zip(plays, (10, 20, 30), strict=True):
        arrays["observations"][row] = 9 + row / 100
    for name, arrays in zip("abc", plays, strict=True):
        project.record_arrays(f"{name}.npz", **arrays)
    project.build()
    (project.captures / "a.npz").rename(project.captures / "z.npz")
    (project.captures / "c.npz").rename(project.captures / "a.npz")
    project.record_arrays("b.npz", **play(3))
    page = review()
    found = page.ask("similar", session=page.session("z.npz"), row=10)
    assert (found[0]["row"], {each["recording"] for each in found}) == (30, {"a.npz"})
    assert "error" in page.ask("similar", session=page.session("b.npz"), row=10)
    assert "error" in page.ask("similar", session=page.session("z.npz"), row=10, by="nothing")


def test_surprises_are_the_lowest_scores_but_few_and_apart_in_each_episode():
    scores = np.full(500, np.nan, np.float32)
    scores[[5, 6, 50, 100, 150, 200, 499]] = [-9, -8, -7, -5, -4, -6, 1]
    assert most_surprising(scores, np.array([0, 200, 300, 400])) == [5, 50, 200, 100, 499]


def test_labelling_rows_again_as_they_once_were_is_a_change_for_the_next_build(project, review):
    project.record_arrays("a.npz", **play(0))
    page = review()
    for task in "one", "two":
        page.add("a.npz", "label", columns={"task": task})
    project.build()
    assert page.ask("edits")["unbuilt"] == 0
    answer = page.add("a.npz", "label", columns={"task": "one"})
    assert (answer["unbuilt"], [each["edit"]["columns"]["task"] for each in answer["edits"]]) == (1, ["two", "one"])
    assert page.ask("change", answer["undo"])["unbuilt"] == 0


def test_a_label_that_does_not_fit_its_column_is_refused_and_the_next_build_succeeds(project, review):
    arrays = play(0) | {"health": np.arange(60.0), "own_columns/player": np.array(["Zoë"] * 60)}
    project.record_arrays("a.npz", **arrays)
    (project.folder / "levels.csv").write_text("recording,level\na.npz,cellar\n")
    (project.folder / "own.py").write_text("def doubled(batch):\n    return 2 * batch['obs']\n")
    columns = {"health": "health", "level": "levels.csv", "left": "return_to_go", "doubled": "own.py:doubled"}
    settings = {"columns": columns, "arrays.observations": ["observations"]}
    page = review(**settings)
    for name, value in {"health": "low", "player": 2, "level": True, "left": "much", "doubled": 1}.items():
        assert name in page.add("a.npz", "label", columns={name: value})["error"]
    project.build(**settings)
    assert "doubled" in page.add("a.npz", "label", columns={"doubled": 1})["error"]
    assert not (project.folder / "edits.toml").exists()

    fitting = {"health": 2.5, "player": "2", "level": "roof", "left": True, "new": "anything"}
    page.add("a.npz", "label", columns=fitting)
    assert fitting.items() <= labels_of(project.build(**settings))[0].items()


def test_a_gap_is_not_called_a_lost_picture_unless_its_recording_has_one(project, review):
    arrays = play(0)
    arrays["observations"][50:] = arrays["actions"][50:] = arrays["rewards"][50:] = 0
    project.record_arrays("a.npz", **arrays)
    page = review()
    played, gap = page.ask("steps", session=page.session("a.npz"), start=40, stop=60, every=15)
    assert (played["remarks"], gap["is_missing"], len(gap["remarks"])) == ([], True, 1)
