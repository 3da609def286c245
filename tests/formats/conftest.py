import shutil

import numpy as np
import pytest

import playmill
from playmill.formats.folders import natural_order
from playmill.versions.manifest import read_manifest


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
    """Checks that the only recording is rejected with a code, and returns the reason, which must name the values."""

    def reason(code, *values, **settings):
        (verdict,) = project.verdicts(**settings).values()
        assert (verdict.status, verdict.samples, verdict.code) == ("rejected", 0, code), verdict.reason
        assert [each for each in values if each not in verdict.reason] == [], verdict.reason
        return verdict.reason

    return reason


@pytest.fixture
def warned(project):
    """Reads the recordings, and returns the text of every warning by its code."""

    def by_code(**settings):
        selection = project.read(**settings).selection
        of_recordings = [each for verdict in selection.verdicts for each in verdict.warnings]
        return {each.code: each.text for each in (*selection.warnings, *of_recordings)}

    return by_code


@pytest.fixture
def copy(project, public_data):
    def into_captures(pattern):
        return [shutil.copyfile(path, project.captures / path.name) for path in sorted(public_data.glob(pattern))]

    return into_captures


@pytest.fixture
def columns(project):
    """Build, and return each label column and tensor whole, in the order of recording."""

    def build(**settings):
        version = project.build(split={"dev": 0, "test": 0}, **settings)
        data = playmill.open_dataset(version, "train")
        assert len(data) == sum(read_manifest(version).samples.values())
        places = list(zip(map(natural_order, data.labels["recording"]), data.labels["index"], strict=True))
        order = np.array(sorted(range(len(places)), key=places.__getitem__))
        found = {name: np.asarray(column) for name, column in data.labels.items()} | data[:]
        return {name: column[order] for name, column in found.items()}

    return build
