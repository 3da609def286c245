import re
import shutil
from pathlib import Path

import pytest

from playmill.edits.file import Edit, add_edit
from playmill.edits.placing import Placer
from playmill.pipeline import Pipeline
from support.editing import table, write_edits


@pytest.fixture
def warnings(project):
    """Builds, and returns the version and what the run would say of the edits."""

    def build(**settings):
        with Pipeline.writing(project.settings(**settings)) as pipeline:
            version = pipeline.publish()
            said = pipeline.selection_with_warnings().warnings
        return version, [each for each in said if re.search(" (cut|dismissal|note on)[ ,]", each)]

    return build


@pytest.fixture
def decide(project):
    """Adds an edit as the review page does."""

    def decide(recording, decision="cut", **fields):
        with Pipeline.writing(project.settings()) as pipeline:
            placer = Placer(pipeline.store, pipeline.selection.recordings)
        add_edit(placer.marked(Edit(decision=decision, recording=recording, **fields)), pipeline.settings)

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
    return Pipeline(project.settings()).store.latest()
