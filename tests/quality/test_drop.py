import numpy as np
import pytest

from playmill.versions.manifest import read_manifest
from support.project import read_samples

GAPS = {"frozen": range(10, 32), "black": range(60, 85), "idle": range(110, 137), "repeats": range(160, 190)}


@pytest.fixture
def spoilt(plays):
    first, bad = plays["day/0.npz"], plays["day/1.npz"]
    for kind in ("frozen", "idle"):
        bad["obs"][GAPS[kind]] = bad["obs"][GAPS[kind].start]
    bad["obs"][GAPS["black"]] = 0
    bad["actions"][GAPS["idle"]] = 0
    for name in bad:
        bad[name][GAPS["repeats"]] = first[name][:30]
    return {"a.npz": first, "b.npz": bad}


def by_row(version, recording):
    return {sample["index"]: sample for sample in read_samples(version) if sample["recording"] == recording}


@pytest.mark.parametrize("kinds", [[], ["black"], ["idle", "repeats"], list(GAPS)])
def test_drop_takes_out_exactly_those_rows_and_the_manifest_counts_them(build, spoilt, kinds):
    version, found = build(spoilt, drop=kinds)
    assert by_row(version, "b.npz").keys() == set(range(200)).difference(*(GAPS[kind] for kind in kinds))
    assert len(by_row(version, "a.npz")) == 200
    counted = {cause: count for cause, count in read_manifest(version).dropped.items() if count}
    assert counted == {kind: len(GAPS[kind]) for kind in kinds}
    assert {finding.kind for finding in found} == GAPS.keys() - kinds


def test_a_gap_cuts_stacks_and_transitions(build, spoilt):
    samples = by_row(build(spoilt, drop=list(GAPS), stack=3)[0], "b.npz")
    assert len(samples) == 200 - sum(map(len, GAPS.values()))
    for row, sample in samples.items():
        expected = [spoilt["b.npz"]["obs"][step] * (step in samples) for step in range(row - 2, row + 1)]
        np.testing.assert_allclose(sample["frames"], np.transpose(expected, (0, 3, 1, 2)) / 255, atol=1e-3)
        following = samples.get(row + 1)
        assert sample["next_sample_id"] == (following["sample_id"] if following else -1)
        assert (sample["truncated"], sample["terminated"]) == (following is None, False)
