import pytest


@pytest.fixture
def merged(project):
    """Makes the project's merged set, for what a version does not show."""
    from playmill.pipeline import Pipeline

    def merge(**settings):
        with Pipeline.writing(project.settings(**settings)) as pipeline:
            return pipeline.merged

    return merge
