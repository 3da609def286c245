import numpy as np
import pandas as pd
import pytest


def record(project, path, seed, count):
    images = np.random.default_rng(seed).integers(0, 256, (count, 2, 2, 3), np.uint8)
    project.record_arrays(path, observations=images, actions=np.zeros(count, int))


def hidden(project, **settings):
    version = project.build(**{"hide_map_prob": 0.3, "hide_map_box": [0, 1, 0, 1]} | settings)
    labels = pd.read_parquet(version / "labels", columns=["recording", "index"], filters=[("map_hidden", "==", True)])
    return set(zip(labels["recording"], labels["index"], strict=True))


@pytest.mark.parametrize("chance", [0.05, 0.3, 0.9])
def test_maps_are_hidden_at_the_rate_asked_for_and_only_in_train(project, chance):
    for seed, (split, count) in enumerate({"train": 4000, "dev": 200, "test": 200}.items()):
        record(project, f"{split}/a.npz", seed, count)
    found = hidden(project, hide_map_prob=chance)
    assert {path for path, _ in found} == {"train/a.npz"}
    assert len(found) == pytest.approx(4000 * chance, abs=4 * (4000 * chance * (1 - chance)) ** 0.5)


def test_the_draw_depends_on_the_seed_and_the_sample_alone(project):
    record(project, "b.npz", 0, 100)
    alone = hidden(project)
    assert hidden(project, seed=1) != alone

    record(project, "a.npz", 1, 100)
    among_others = hidden(project, dtype="float32", shard_mb=0.005, stack=2)
    assert {sample for sample in among_others if sample[0] == "b.npz"} == alone
    assert {index for path, index in among_others if path == "a.npz"} != {index for _, index in alone}
