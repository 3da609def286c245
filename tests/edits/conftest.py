import shutil
from pathlib import Path

import pytest

from edits.editor import BY_HAND, FOR_ANOTHER_STORE, ON_THE_PAGE, Editor


@pytest.fixture
def page(project):
    """Makes edits as the review page does, and publishes versions."""
    return Editor(project, ON_THE_PAGE, publishes=True)


@pytest.fixture(params=[BY_HAND, ON_THE_PAGE, FOR_ANOTHER_STORE])
def editor(request, project):
    """Makes edits in each way. The ways differ only in how an edit is placed, so just one goes on to publish."""
    return Editor(project, request.param, publishes=request.param == ON_THE_PAGE)


@pytest.fixture
def release_2(project):
    """Fills the project with what `make_release_2.py` made, and returns its version."""
    shutil.copytree(Path(__file__).parent / "release-2", project.folder, dirs_exist_ok=True)
    return project.look().store.latest()
