import numpy as np
import pytest

from playmill.pipeline.estimate import bytes_of_next_build
from playmill.versions.manifest import read_manifest
from support import reference
from support.project import read_samples

SMALL_SHARDS = {"shard_mb": 0.006}  # Four samples each.


def inodes(version):
    return {path.stat().st_ino for path in version.glob("shards/*")}


def by_id(samples):
    return {each["sample_id"]: (each["split"], each["label"], each["frames"].tobytes()) for each in samples}


@pytest.fixture
def four_days(project):
    for seed in range(4):
        project.record(f"2020-04-0{seed + 1}/a.npz", seed, count=12)


@pytest.mark.usefixtures("four_days")
@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_a_new_day_links_every_old_shard_and_holds_what_a_full_build_would(project, storage):
    settings = SMALL_SHARDS | {"storage": storage, "hide_map_prob": 0.5, "hide_map_box": [0, 2, 0, 3]}
    first = project.build(**settings)
    project.record("2020-04-05/a.npz", seed=9, count=12)

    appended = project.build(mode="append", **settings)

    assert inodes(first) < inodes(appended)
    samples = read_samples(appended)
    new_rows = [each["index"] for each in samples if each["day"] == "2020-04-05"]
    assert sorted(new_rows) == list(range(12)) != new_rows
    assert project.build(mode="append", **settings) == appended
    full = project.build(**settings)
    assert full.name == read_manifest(appended).content != appended.name
    assert by_id(samples) == by_id(read_samples(full))


@pytest.mark.usefixtures("four_days")
def test_only_the_shards_that_lost_a_sample_are_written_again(project):
    first = project.build(**SMALL_SHARDS)
    before = read_samples(first)
    gone = next(each["recording"] for each in before if each["split"] == "train")
    untouched = {each["shard"] for each in before} - {each["shard"] for each in before if each["recording"] == gone}
    (project.captures / gone).unlink()
    estimate = bytes_of_next_build(project.look(mode="append", **SMALL_SHARDS))

    appended = project.build(mode="append", **SMALL_SHARDS)

    assert inodes(first) & inodes(appended) == {(first / shard).stat().st_ino for shard in untouched}
    after = read_samples(appended)
    assert [each["sample_id"] for each in after] == [each["sample_id"] for each in before if each["recording"] != gone]
    written = [each for each in after if (appended / each["shard"]).stat().st_ino not in inodes(first)]
    assert estimate >= sum(each["frames"].nbytes for each in written) > 0


@pytest.mark.usefixtures("four_days")
def test_an_append_keeps_the_statistics_of_the_last_full_build(project):
    recipe = {"recipe": {"mean": "train"}}
    mean = read_manifest(project.build(**recipe)).recipe.statistics["frames"].mean
    rows = project.record("train/new.npz", seed=9)

    sample = next(each for each in project.samples(mode="append", **recipe) if each["recording"] == "train/new.npz")

    frame = rows[sample["index"]][0][..., ::-1]
    reference.assert_same_bits(sample["frames"][0], (frame / 255 - mean).astype(np.float16).transpose(2, 0, 1))
    assert read_manifest(project.build(**recipe)).recipe.statistics["frames"].mean != mean


@pytest.mark.usefixtures("four_days")
@pytest.mark.parametrize("change", [{"seed": 1}, {"dtype": "float32"}, {"recipe": "unit"}, {"storage": "raw"}])
def test_a_setting_that_names_shards_makes_a_full_build(project, change):
    project.build()
    project.record("2020-04-05/a.npz", seed=9)
    manifest = read_manifest(project.build(mode="append", **change))
    assert manifest.version == manifest.content


@pytest.mark.parametrize("change", ["a pin", "no rewards"])
def test_the_estimate_sees_an_append_that_rewrites_everything(project, change):
    steps = {"observations": np.arange(40.0).reshape(10, 4), "actions": np.arange(10) % 2}
    moved = project.record_arrays("train/a.npz", **steps, rewards=np.ones(10))
    project.build()
    if change == "a pin":
        moved.parent.rename(project.captures / "test")
    else:
        project.record_arrays("train/b.npz", **steps)
    project.verdicts()
    assert bytes_of_next_build(project.look(mode="append")) >= 10 * (4 * 4 + 8)
