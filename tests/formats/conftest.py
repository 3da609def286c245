import pytest


@pytest.fixture(autouse=True)
def _faults_surface(_own_environment, monkeypatch):
    """Otherwise a reader that crashed would pass for one that rejected the file."""
    monkeypatch.setenv("PLAYMILL_DEBUG", "1")


@pytest.fixture
def ordered(project):
    """Build, and return the samples in the order in which they were recorded."""
    return lambda **settings: sorted(project.samples(**settings), key=lambda each: (each["recording"], each["index"]))


@pytest.fixture
def rejection(project):
    """The reason why the only recording is rejected."""

    def reason(**settings):
        (verdict,) = project.verdicts(**settings).values()
        assert (verdict.status, verdict.samples) == ("rejected", 0)
        return verdict.reason

    return reason
