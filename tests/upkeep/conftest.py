import pytest


@pytest.fixture
def recorded(project):
    """Four recordings of one day, which is enough for every split. The commands stay off any GPU."""
    (project.folder / "playmill.toml").write_text('device = "cpu"\nwatch.settle_seconds = 0\n')
    for seed in range(4):
        project.record(f"2020-04-03/{seed}.npz", seed)
    return project
