"""No frame is in two splits, and the check of that can fail."""

import numpy as np
import pytest

from playmill.merge.merged_set import overlaps
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from support.project import read_samples
from support.recordings import save_rows, tedd_rows


@pytest.mark.parametrize(
    ("first", "second", "kept_of_first", "kept_of_second"),
    [
        ("train", "dev", range(10), range(4, 10)),
        ("test", "train", range(6), range(10)),
        ("dev", "test", range(6), range(4, 10)),
        ("dev", "dev", range(10), range(10)),
    ],
)
def test_a_window_that_runs_on_into_another_split_costs_dev_and_test_those_samples(
    project, first, second, kept_of_first, kept_of_second
):
    rows = tedd_rows(0, count=20)
    kept = {f"{first}/0.npz": kept_of_first, f"{second}/1.npz": kept_of_second}
    for path, part in zip(kept, (rows[:10], rows[10:]), strict=True):
        save_rows(project.captures / path, part)
    version = project.build()
    samples = read_samples(version)

    assert {(one["recording"], one["index"]) for one in samples} == {(path, row) for path in kept for row in kept[path]}
    shown = {(frame.tobytes(), sample["split"]) for sample in samples for frame in sample["frames"]}
    assert len(shown) == len({frame for frame, _ in shown})
    manifest = read_manifest(version)
    assert manifest.dropped["shared_frame"] == 20 - len(samples)
    assert {source.path: source.samples for source in manifest.sources} == {path: len(kept[path]) for path in kept}


def test_a_split_that_loses_every_sample_to_shared_frames_says_so(project, merged):
    save_rows(project.captures / "train/a.npz", tedd_rows(0))
    save_rows(project.captures / "test/a.npz", tedd_rows(0)[::-1])
    warning = merged(split={"dev": 0}).summary.warnings[-1]
    assert (warning.code, "test" in warning.text, "frame" in warning.text) == ("empty_split", True, True)


@pytest.mark.parametrize(
    ("copied", "reported"),
    [
        ([], {}),
        (["sample_id"], {"repeated samples": 1}),
        (["source", "episode_row", "frames"], {"episodes in two splits": 1, "samples that share a frame": 1}),
    ],
)
def test_overlaps_reports_what_is_copied_from_a_train_sample_into_a_test_sample(project, merged, copied, reported):
    for seed in range(3):
        project.record(f"{seed}.npz", seed)
    samples = (made := merged()).samples
    for name in copied:
        column = np.load(samples.file(name))
        column[-1] = column[0]
        np.save(samples.file(name), column)
    assert {what: count for what, count in overlaps(Store(project.store), made, 2).items() if count} == reported
