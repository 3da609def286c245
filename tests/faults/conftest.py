import pytest


@pytest.fixture
def recorded(project, monkeypatch):
    """Three small recordings of one day."""
    monkeypatch.chdir(project.folder)
    for seed in range(3):
        project.record(f"2020-04-03/{seed}.npz", seed)
    return project
