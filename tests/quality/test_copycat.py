import numpy as np

import playmill
from playmill.versions.manifest import read_manifest


def test_the_copycat_score_equals_a_plain_loop_in_the_manifest_and_in_evaluate(build, plays):
    for each in plays.values():
        each["episode_starts"] = np.arange(200) % 40 == 0
    plays["day/0.npz"]["obs"][45:70] = 0
    version, _ = build(plays, drop=["black"])
    for name, split in read_manifest(version).splits.items():
        data = playmill.open_dataset(version, name)
        labels = {(row["recording"], row["episode"], row["index"]): row["label"] for _, row in data.labels.iterrows()}
        right = [
            label == labels[path, episode, row - 1]
            for (path, episode, row), label in labels.items()
            if (path, episode, row - 1) in labels
        ]
        assert 0 < split.copycat == sum(right) / len(right) < 1
        assert playmill.evaluate(lambda batch: batch["label"], data).copycat == split.copycat
