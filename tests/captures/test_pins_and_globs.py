import pytest

from playmill.captures.paths import matches, pinned_split
from playmill.model.names import SPLITS, UNPLACED


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("train/a.npz", "train"),
        *((f"{name}/a.npz", "dev") for name in ("dev", "val", "valid", "validation")),
        ("Test/2020-04-03/a.npz", "test"),
        ("test/train/a.npz", "train"),
        ("train/test/a.npz", "test"),
        ("test.npz", None),
        ("training/contest/a.npz", None),
    ],
)
def test_the_nearest_folder_named_for_a_split_pins_a_file(path, split):
    assert pinned_split(path) == (SPLITS.index(split) if split else UNPLACED)


def test_pins_are_read_under_the_capture_folder_only(project):
    project.record("test/a.npz", seed=0)
    project.record("test/val/b.npz", seed=1)
    found = {(sample["recording"], sample["split"]) for sample in project.samples(captures="captures/test")}
    assert found == {("a.npz", "train"), ("val/b.npz", "dev")}


PATHS = ["a.npz", "old/a.npz", "old/deep/b.npz", "new/old/c.npz", "older/d.npy", "take [1]/e.npz"]


@pytest.mark.parametrize(
    ("glob", "named"),
    [
        ("a.npz", ["a.npz", "old/a.npz"]),
        ("*.npy", ["older/d.npy"]),
        ("old", ["old/a.npz", "old/deep/b.npz", "new/old/c.npz"]),
        ("old/", ["old/a.npz", "old/deep/b.npz", "new/old/c.npz"]),
        ("old/**", ["old/a.npz", "old/deep/b.npz"]),
        ("old/deep", ["old/deep/b.npz"]),
        ("old\\deep\\*", ["old/deep/b.npz"]),
        ("./old/a.npz", ["old/a.npz"]),
        ("./a.npz", ["a.npz"]),
        ("**/a.npz", ["a.npz", "old/a.npz"]),
        ("old/**/?.npz", ["old/a.npz", "old/deep/b.npz"]),
        ("[bc].npz", ["old/deep/b.npz", "new/old/c.npz"]),
        ("take [1]/e.npz", ["take [1]/e.npz"]),
    ],
)
def test_a_glob_names_files_and_the_folders_above_them(glob, named):
    assert [path for path in PATHS if matches(path, [glob])] == named


def test_what_include_misses_or_exclude_names_is_listed_and_not_built(project):
    for seed, path in enumerate(["2020-04-03/a.npz", "2020-04-03/b.npz", "2020-05-01/c.npz"]):
        project.record(path, seed)
    settings = {"include": ["2020-04-*"], "exclude": ["b.npz"]}
    assert [verdict.status for verdict in project.verdicts(**settings).values()] == ["valid", "excluded", "excluded"]
    assert {sample["recording"] for sample in project.samples(**settings)} == {"2020-04-03/a.npz"}
