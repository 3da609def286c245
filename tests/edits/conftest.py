import shutil
from pathlib import Path

import pytest

from playmill.edits.file import Edit, add_edit
from playmill.edits.placing import with_anchor
from support.editing import table, write_edits

ABOUT_EDITS = ("cut", "dismissal", "edit", "written_edit")
"""How the codes of the warnings about edits start."""


@pytest.fixture
def warnings(project):
    """Builds, and returns the version and what the run would say of the edits."""

    def build(**settings):
        version, said = project.build_and_warn(**settings)
        return version, [each for each in said if each.code.startswith(ABOUT_EDITS)]

    return build


@pytest.fixture
def decide(project):
    """Adds an edit as the review page does."""

    def decide(recording, decision="cut", **fields):
        snapshot = project.read()
        edit = Edit(decision=decision, recording=recording, **fields)
        add_edit(with_anchor(edit, snapshot.hashed_recordings), snapshot.settings)

    return decide


@pytest.fixture(params=["by hand", "on the page", "on the page, for another store"])
def cut(request, project, decide):
    def cut(recording, **scope):
        if request.param == "by hand":
            write_edits(project, table(recording=recording, **scope))
            project.build()
        else:
            decide(recording, **scope)
            if "another" in request.param:
                shutil.rmtree(project.store)

    return cut


@pytest.fixture
def release_2(project):
    """Fills the project with what `make_release_2.py` made, and returns its version."""
    shutil.copytree(Path(__file__).parent / "release-2", project.folder, dirs_exist_ok=True)
    return project.look().store.latest()
