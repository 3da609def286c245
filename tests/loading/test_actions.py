"""`action_scale`, the kinds of controls, and their scores."""

import numpy as np
import pytest

import playmill
from loading.made import numbered_steps
from support.project import codes, run_stages, selection_of
from support.reference import assert_same_bits

NAMES = {"arrays": {"action_names": ["turn", "fire", "rare", "stuck"]}}


def controls(count, seed, spread=1):
    random = np.random.default_rng(seed)
    rare = np.where(np.arange(count) == 3, 8, 0)
    return np.float32(np.stack([random.normal(5, 3 * spread, count), random.random(count) < 0.3, rare, [7] * count], 1))


def with_own_states(actions, seed):
    """Recordings with the same states would be copies, and share a split."""
    return {"observations": np.random.default_rng(seed).random((len(actions), 2)), "actions": actions}


@pytest.fixture
def recorded(project):
    actions = {"train": controls(300, 0), "dev": controls(40, 1, spread=50)}
    for seed, (split, values) in enumerate(actions.items()):
        project.record_arrays(f"{split}/a.npz", **with_own_states(values, seed))
    return actions


def in_order(data):
    return data[np.argsort(data.labels["index"].to_numpy())]


@pytest.mark.parametrize(
    ("how", "ends"),
    [
        ("standard", lambda x: (x.mean() - x.std(), x.mean() + x.std())),
        ("range", lambda x: (x.min(), x.max())),
        ("quantile", lambda x: np.percentile(x, [1, 99]) if np.count_nonzero(x) > 1 else (0, 8)),
    ],
)
def test_the_train_split_alone_scales_all_but_buttons_and_live_use_undoes_it(project, recorded, how, ends):
    version = project.build(action_scale=how, **NAMES)
    for split, actions in recorded.items():
        data = playmill.open_dataset(version, split)
        found = in_order(data)["action"]
        for place in (0, 2):
            low, high = ends(np.float64(recorded["train"][:, place]))
            np.testing.assert_allclose(found[:, place], 2 * (actions[:, place] - low) / (high - low) - 1, atol=1e-5)
        assert_same_bits(found[:, 1], actions[:, 1])
        assert not found[:, 3].any()
        np.testing.assert_allclose(playmill.Preprocessor.from_dataset(version).action(found), actions, atol=1e-4)
        assert_same_bits(np.stack(data.labels.sort_values("index").action), actions)


def test_an_append_keeps_the_scale_and_another_scale_is_never_appended(project, recorded):
    before = in_order(playmill.open_dataset(project.build(action_scale="range"), "dev"))["action"]
    project.record_arrays("train/b.npz", **with_own_states(controls(50, 2, spread=100), 2))
    appended = playmill.open_dataset(project.build(action_scale="range", mode="append"), "dev")
    assert_same_bits(in_order(appended)["action"], before)
    assert_same_bits(in_order(playmill.open_dataset(project.build(mode="append"), "dev"))["action"], recorded["dev"])


def test_a_scale_with_nothing_to_scale_is_told(project):
    project.record_arrays("a.npz", **numbered_steps([0, 1]))
    built = run_stages(project.settings(action_scale="range"))
    live = playmill.Preprocessor.from_dataset(built.version)
    assert "action_scale_unused" in codes(selection_of(built).warnings)
    with pytest.raises(playmill.PlaymillError, match="no continuous action"):
        live.action([0.5])


def test_each_control_is_scored_in_its_own_units_beside_the_copycat_without_padding(project, recorded):
    version = project.build(action_scale="standard", **NAMES)
    data, actions = playmill.open_dataset(version, "dev", windows={"action": range(3)}), np.float64(recorded["dev"])
    assert data.controls == {
        "action": {"turn": "continuous", "fire": "button", "rare": "continuous", "stuck": "continuous"}
    }

    def predict(batch):
        """One std too far to the right, always firing, and absurd in the padding."""
        guess = batch["action"] + np.float32([1, 0, 0, 0])
        guess[..., 1] = 0.8
        return np.where(batch["action_is_pad"][..., None], 1e6, guess)

    result = playmill.evaluate(predict, data, batch_size=16)
    steps = np.array([(start, start + offset) for start in range(40) for offset in range(3) if start + offset < 40])
    truth, later = actions[steps[:, 1]], steps[steps[:, 0] > 0]
    missed, std = actions[later[:, 0] - 1] - actions[later[:, 1]], recorded["train"][:, 0].std()
    assert result.controls["turn"] == pytest.approx(
        {"mae": std, "mse": std**2, "copycat_mae": abs(missed[:, 0]).mean(), "copycat_mse": (missed[:, 0] ** 2).mean()},
        rel=1e-4,
    )
    fires = truth[:, 1].mean()
    button = {"accuracy": fires, "commonest_share": max(fires, 1 - fires), "copycat": (missed[:, 1] == 0).mean()}
    assert result.controls["fire"].keys() == {*button, "mae", "mse", "copycat_mae", "copycat_mse"}
    assert {name: result.controls["fire"][name] for name in button} == pytest.approx(button)
    assert result.mse == pytest.approx((std**2 + ((truth[:, 1] - 0.8) ** 2).mean()) / 4, rel=1e-4)
    assert (result.copycat_mse, result.copycat) == (pytest.approx((missed**2).mean()), None)
    with pytest.raises(ValueError, match="gave shape"):
        playmill.evaluate(lambda batch: batch["action"].transpose(0, 2, 1), data)


def test_a_pedal_is_continuous_whatever_its_values_and_a_nan_presses_no_button(project):
    project.record_arrays("a.npz", **numbered_steps(np.float32([[0, 0], [1, 1]])))
    data = playmill.open_dataset(project.build(action_scale="range", arrays={"action_names": ["brake", "horn"]}))
    assert data.controls == {"action": {"brake": "continuous", "horn": "button"}}
    assert in_order(data)["action"].tolist() == [[-1, 0], [1, 1]]
    result = playmill.evaluate(lambda batch: batch["action"] * np.nan, data)
    assert (np.isnan(result.mse), result.controls["horn"]["accuracy"]) == (True, 0)


def test_a_sequence_of_labels_is_scored_step_by_step(project):
    project.record_arrays("a.npz", **numbered_steps([0, 0, 1, 1, 1]))
    data = playmill.open_dataset(project.build(), windows={"label": [-1, 0]})
    result = playmill.evaluate(lambda batch: np.broadcast_to([0.1, 0.9], (*batch["label"].shape, 2)), data)
    assert result.confusion.tolist() == [[0, 4], [0, 5]]
    assert result.copycat == 5 / 7


def test_each_branch_has_its_own_accuracy(project):
    project.record_arrays("a.npz", **numbered_steps([[0, 2], [1, 2], [1, 2], [1, 0]]))
    data = playmill.open_dataset(project.build())
    result = playmill.evaluate(lambda batch: np.ones_like(batch["branches"]), data)
    assert data.controls == {"branches": {"branches_0": "button", "branches_1": "choice"}}
    assert [each["accuracy"] for each in result.controls.values()] == [0.75, 0]
    assert result.copycat == 1 / 3
