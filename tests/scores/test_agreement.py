"""The arithmetic of the scores and the forest, against plain formulas."""

import numpy as np
import pytest

from playmill.scores.agreement import Agreement
from playmill.scores.forest import SCALE, Forest
from playmill.scores.targets import Targets


@pytest.mark.parametrize("seed", range(5))
def test_a_steps_score_compares_its_error_with_that_of_shuffled_actions(seed):
    random = np.random.default_rng(seed)
    counts, usual = random.integers(5, 40, 4), random.integers(3, size=(200, 2)).astype(np.uint8) * 64
    targets = (random.integers(3, size=(counts.sum(), 2)) * (random.random((counts.sum(), 1)) < seed / 4) * 64).astype(
        "u1"
    )
    predicted = random.integers(128 * SCALE, size=targets.shape, dtype=np.int32)
    starts = np.cumsum(counts) - counts
    found = Agreement(usual, has_timeline=True).step_scores(targets, predicted, starts)

    def activity(rows):
        return 1 - np.unique(rows, axis=0, return_counts=True)[1].max() / len(rows)

    for rows in np.split(np.arange(len(targets)), starts[1:]):
        errors = ((targets[rows, None] - predicted[rows] / SCALE) ** 2).sum(axis=2)  # Each action with each prediction.
        trust = np.clip(2 * activity(targets[rows]) / activity(usual), 0.01, 1) * len(rows) / (len(rows) + 10)
        expected = trust * (errors.mean() - errors.diagonal()) / (errors.mean() + usual.var(axis=0).sum() / 100)
        np.testing.assert_allclose(found[rows], expected, atol=1e-9)


def test_a_familys_own_actions_never_change_its_predictions():
    random = np.random.default_rng(0)
    seen, families = random.normal(size=(600, 3)).astype(np.float32), np.arange(6).repeat(100) * 7
    targets = random.integers(128, size=(600, 2), dtype=np.uint8)

    def predictions(targets):
        return Forest(seen, targets, families, 1).predict(seen, families[::100], np.full(6, 100))

    before = predictions(targets)
    for family in np.unique(families):
        is_same = (predictions(np.where(families[:, None] == family, 127 - targets, targets)) == before).all(axis=1)
        assert is_same[families == family].all()
        assert is_same[families != family].mean() < 0.25


def test_the_forest_learns_a_rule_among_features_that_are_constant_or_not_numbers():
    seen = np.random.default_rng(0).normal(size=(4000, 5)).astype(np.float32)
    seen[:, 2], seen[::3, 3], seen[::2, 4] = 1, np.nan, np.inf
    targets = (64 * ((seen[:, :1] > 0) ^ (seen[:, 1:2] > 0))).astype(np.uint8)
    forest = Forest(seen[:3000], targets[:3000], np.arange(3000) // 300, 2)
    predicted = forest.predict(seen[3000:], np.array([99]), np.array([1000])) / SCALE
    assert np.mean((predicted > 32) == (targets[3000:] > 32)) > 0.95


def test_a_continuous_control_becomes_its_rank_whatever_its_unit():
    values = np.random.default_rng(0).standard_cauchy((6400, 1)).astype(np.float32)
    for unit in (1, 1024):
        targets = Targets({"action": values * unit})
        ranks = targets.of(targets.controls({"action": values * unit}))
        np.testing.assert_allclose(ranks[:, 0], values[:, 0].argsort().argsort() / 50, atol=1.1)


def test_of_many_classes_the_commonest_are_predicted():
    labels = np.append(np.arange(1000), np.arange(500, 532).repeat(5))
    targets = Targets({"label": labels})
    columns = targets.of(targets.controls({"label": np.arange(1000)}))
    assert np.flatnonzero(columns.any(axis=1)).tolist() == list(range(500, 532))
