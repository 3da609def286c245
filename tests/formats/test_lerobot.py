"""Checks how LeRobot's features get their roles and names, and what happens when its metadata contradicts itself."""

import json

import pytest

from formats.writers import write, write_lerobot


def describe(root, features):
    """Adds to what `meta/info.json` says of some features."""
    info = json.loads((root / "meta/info.json").read_text())
    for name, added in features.items():
        info["features"].setdefault(name, {}).update(added)
    write(root / "meta/info.json", json.dumps(info))


@pytest.mark.parametrize(
    ("written", "names"),
    [
        (["pan", "grip"], ("pan", "grip")),
        ({"motors": ["pan", "grip"]}, ("pan", "grip")),
        ({"grip": 1, "pan": 0}, ("pan", "grip")),
        (["state"], ()),
        (["joint", "joint"], ()),
        (None, ()),
    ],
)
def test_the_state_has_names_only_if_each_entry_has_its_own(project, written, names):
    write_lerobot(project.captures, [4], storage="pictures")
    describe(project.captures, {"observation.state": {"names": written}})
    assert project.read().selection.schema.input("obs").names == names
