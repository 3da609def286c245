import shutil

import pytest

import playmill
from support.project import Project

pytestmark = pytest.mark.graph


def test_the_sensor_rests_after_writing_the_splits_and_builds_once_when_others_are_pulled(deployment, project):
    colleague = Project(project.folder / "colleague")
    for seed in range(3):
        project.record(f"2020-04-03/{seed}.npz", seed)
        colleague.record(f"{'test' if seed else 'train'}/{seed}.npz", seed)
    assert [request.job_name for request in deployment.settle()] == ["ingest", "build"]
    assert (project.folder / "playmill-splits.txt").exists()

    colleague.build()
    shutil.copy(colleague.folder / "playmill-splits.txt", project.folder)
    assert [request.job_name for request in deployment.settle()] == ["build"]
    held_out = playmill.open_dataset(project.store, "test").labels["recording"]
    assert set(held_out) == {"2020-04-03/1.npz", "2020-04-03/2.npz"}
