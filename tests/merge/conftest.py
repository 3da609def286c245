import pytest


@pytest.fixture
def merged(project):
    """Makes the project's merged set, for what a version does not show."""

    def merge(**settings):
        return project.merge(**settings)[0]

    return merge
