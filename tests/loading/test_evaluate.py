import dataclasses
import tracemalloc

import numpy as np
import pytest

import playmill
from loading.made import numbered_steps
from support.project import Project


def built(project, actions):
    project.record_arrays("a.npz", **numbered_steps(actions))
    return playmill.open_dataset(project.build())


@pytest.mark.parametrize("form", [np.asarray, list, lambda labels: np.eye(4)[labels], lambda labels: {"label": labels}])
def test_labels_or_scores_give_accuracy_recall_and_confusion(steps, form):
    # Steps 0 to 79 are class 0, 80 to 94 class 1, and the rest class 3.
    result = playmill.evaluate(lambda batch: form(np.digitize(batch["obs"][:, 0, 0], [60, 90, 99])), steps)
    assert result.confusion.tolist() == [[60, 20, 0, 0], [0, 10, 5, 0], [0, 0, 0, 0], [0, 0, 4, 1]]
    assert (result.samples, result.accuracy, result.commonest_share, result.mse) == (100, 0.71, 0.8, None)
    assert result.recall == {"0": 60 / 80, "1": 10 / 15, "3": 1 / 5}


def test_recall_is_by_the_formats_class_names(drives):
    result = playmill.evaluate(lambda batch: np.ones_like(batch["label"]), drives[0]["raw"], batch_size=7)
    assert result.recall == dict.fromkeys(["none", "D", "W", "S", "AW", "AS", "DW", "DS"], 0) | {"A": 1}


def test_every_split_has_the_classes_of_all(project):
    project.record_arrays("train/a.npz", **numbered_steps([0, 1, 2]))
    project.record_arrays("dev/a.npz", **numbered_steps([1, 0]))
    dev = playmill.open_dataset(project.build(), "dev")
    assert dev.class_names == ("0", "1", "2")
    assert playmill.evaluate(lambda batch: batch["label"], dev).confusion.tolist() == np.diag([1, 1, 0]).tolist()


def test_continuous_actions_give_the_mean_squared_error_over_uneven_batches(project):
    data = built(project, [[0.5, 1], [1, 1], [4, -2]])
    result = playmill.evaluate(lambda batch: batch["obs"][:, 0], data, batch_size=2)
    assert (result.mse, result.accuracy) == (pytest.approx((0.25 + 1 + 0 + 4 + 4 + 0) / 6), None)


def test_branches_are_right_only_where_all_are(project):
    result = playmill.evaluate(lambda batch: abs(batch["obs"][:, 0]), built(project, [[0, 0], [1, 2], [1, 2], [1, 2]]))
    assert (result.accuracy, result.commonest_share, result.confusion) == (0.25, 0.75, None)


@pytest.mark.parametrize(
    ("guess", "message"),
    [
        (np.zeros(99), "shape"),
        ({"action": np.zeros(100)}, "keys label"),
        *((np.full(100, value), "whole number") for value in (0.5, -1, np.inf)),
        (np.full((100, 4), np.nan), "NaN"),
    ],
)
def test_a_prediction_that_cannot_be_scored_is_refused(steps, guess, message):
    with pytest.raises(ValueError, match=message):
        playmill.evaluate(lambda _: guess, steps, batch_size=100)


def test_the_copycat_of_a_subset_copies_only_from_it_and_every_score_is_a_field(steps):
    result = playmill.evaluate(lambda batch: batch["label"], steps.subset(steps.labels["index"].between(80, 95)))
    assert result.copycat == 14 / 15
    assert dataclasses.asdict(result)["confusion"].trace() == vars(result)["confusion"].trace() == 16


def test_a_large_confusion_is_made_when_it_is_read(project):
    result = playmill.evaluate(lambda batch: batch["label"] % 2, built(project, [0, 2001, 1]))
    assert np.argwhere(result.confusion).tolist() == [[0, 0], [1, 1], [2001, 1]]


def test_many_classes_take_no_square_of_memory(project):
    data = built(project, [0, 29_999, 5])
    tracemalloc.start()
    try:
        result = playmill.evaluate(lambda batch: np.minimum(batch["label"], 7), data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.recall == {"0": 1, "5": 1, "29999": 0}
    assert peak < 100e6


@pytest.fixture(scope="module")
def two_tasks(tmp_path_factory):
    """Episodes of 4, 3 and 1 steps. An action is the step's number in its episode, and a tenth of that."""
    project = Project(tmp_path_factory.mktemp("tasks"))
    for file, count in {"maze/a.npz": 4, "maze/b.npz": 3, "pit/c.npz": 1}.items():
        steps = np.arange(count)[:, None]
        project.record_arrays(f"train/{file}", observations=np.add(steps, [0.0, count]), actions=steps * [1, 0.1])
    return project.build()


def test_errors_are_given_by_episode_and_by_task(two_tasks):
    data = playmill.open_dataset(two_tasks)
    result = playmill.evaluate(lambda batch: np.zeros_like(batch["action"]), data, batch_size=3)
    episodes, tasks = result.by_episode, result.by_task
    assert episodes.episode_id.tolist() == data.episodes.sort_values("recording").episode_id.tolist()
    assert (episodes.samples.tolist(), tasks.task.tolist(), tasks.samples.tolist()) == (
        [4, 3, 1],
        ["maze", "pit"],
        [7, 1],
    )
    assert episodes.mse.tolist() == pytest.approx([0.505 * 14 / 4, 0.505 * 5 / 3, 0])
    assert tasks.mse.tolist() == pytest.approx([0.505 * 19 / 7, 0])
    assert episodes.copycat_mse.tolist() == pytest.approx([0.505, 0.505, np.nan], nan_ok=True)


def test_a_subsets_tables_have_its_own_episodes_and_count_every_step_of_a_window(two_tasks):
    data = playmill.open_dataset(two_tasks, windows={"action": [0, 1]})
    part = data.subset((data.labels.recording == "train/maze/b.npz") & (data.labels["index"] > 0))
    (row,) = playmill.evaluate(lambda batch: np.zeros_like(batch["action"]), part).by_episode.itertuples()
    assert (row.recording, row.samples, row.mse) == ("train/maze/b.npz", 2, pytest.approx(0.505 * (1 + 4 + 4) / 3))


def test_accuracy_is_given_by_episode(project):
    project.record_arrays("train/a.npz", **numbered_steps([0, 0, 1, 1, 1]))
    project.record_arrays("train/b.npz", **numbered_steps([1, 0]))
    result = playmill.evaluate(lambda batch: np.ones_like(batch["label"]), playmill.open_dataset(project.build()))
    assert result.by_episode[["accuracy", "copycat"]].to_numpy().tolist() == [[3 / 5, 3 / 4], [1 / 2, 0]]


@pytest.mark.parametrize("is_mixed", [False, True])
def test_an_error_in_predict_gets_one_note_of_what_it_was_given(steps, is_mixed):
    data = playmill.mix({"a": (steps, 1)}) if is_mixed else steps
    with pytest.raises(AttributeError) as raised:
        playmill.evaluate(lambda batch: batch.flatten(), data, batch_size=7)
    (note,) = raised.value.__notes__
    assert f"obs {steps[:7]['obs'].shape}" in note
    assert 'batch["obs"]' in note


@pytest.mark.parametrize(("jump", "warns"), [(0.3, False), (-0.4, False), (1.4, False), (-4, True), (4, True)])
def test_logits_for_a_button_are_warned_of_but_not_a_large_amount(project, recwarn, jump, warns):
    project.record_arrays("a.npz", **numbered_steps([[0, 0.5], [1, 30], [0, -2]]))
    data = playmill.open_dataset(project.build(arrays={"action_names": ["jump", "steer"]}))
    recwarn.clear()
    playmill.evaluate(lambda batch: np.tile([jump, 30], (3, 1)), data)
    named = [("jump" in str(each.message), "steer" in str(each.message), each.filename) for each in recwarn]
    assert named == [(True, False, __file__)] * warns
