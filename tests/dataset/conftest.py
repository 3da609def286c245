import pytest


@pytest.fixture
def recorded(project):
    """Four T.E.D.D. files over two days: 24 samples of 1,448 bytes."""
    for seed in range(4):
        project.record(f"2020-04-0{3 + seed // 2}/training_data{seed % 2}.npz", seed)
    return project
