import re
import shutil
from pathlib import Path

import pytest

from playmill.edits.file import Edit, add_edit
from playmill.edits.placing import Placer
from support.editing import table, write_edits
from support.project import run_stages, selection_of, texts


@pytest.fixture
def warnings(project):
    """Builds, and returns the version and what the run would say of the edits."""

    def build(**settings):
        built = run_stages(project.settings(**settings))
        version = built.version
        said = texts(selection_of(built).warnings)
        return version, [each for each in said if re.search(" (cut|dismissal|note on)[ ,]", each)]

    return build


@pytest.fixture
def decide(project):
    """Adds an edit as the review page does."""

    def decide(recording, decision="cut", **fields):
        snapshot = project.read()
        placer = Placer(snapshot.store, snapshot.selection.recordings)
        add_edit(placer.marked(Edit(decision=decision, recording=recording, **fields)), snapshot.settings)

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
