"""Installs the package that docs/adding-a-format.md shows, and builds with it."""

from contextlib import ExitStack

import pytest

from manual.blocks import examples_in
from manual.plugin import installed
from playmill.model.errors import PlaymillError


@pytest.fixture
def install(project, repository):
    """Takes one replacement to make in the guide's Python."""
    guide = (repository / "docs/adding-a-format.md").read_text(encoding="utf-8")
    blocks = {each.language: each.code for each in examples_in("the guide", guide)}
    (project.captures / "a.CSV").write_text(blocks["csv"])

    def install(old="", new=""):
        assert old in blocks["python"]
        plugin.close()
        plugin.enter_context(installed(blocks["toml"], blocks["python"].replace(old, new), project.folder / "site"))

    with ExitStack() as plugin:
        yield install


def test_rate_resamples_a_plugins_recording_if_it_has_times(install, columns, rejection):
    install()
    rejection("no_times", rate=20)
    install('"rewards"', '"time": [0, 0.025, 0.05], "rewards"')
    found = columns(rate=10)
    assert (found["obs"][:, 0].tolist(), found["reward"].tolist()) == ([[9, -1], [8, 0]], [10, -0.5])


def test_the_guide_reads_its_example(install, columns):
    install()
    found = columns()
    assert found["obs"][:, 0].tolist() == [[9, -1], [4, -5], [8, 0]]
    assert (found["label"].tolist(), found["reward"].tolist()) == ([0, 1, 1], [0, 10, -0.5])
    assert found["episode"].tolist() == [0, 0, 1]
    assert (found["terminated"].tolist(), found["truncated"].tolist()) == ([0, 1, 0], [0, 0, 1])


def test_blocks_are_joined(install, columns):
    install("    yield {", "    for _ in range(2): yield {")
    assert columns()["episode"].tolist() == [0, 0, 1, 1, 1, 2]


def test_a_new_revision_reads_the_file_again(install, columns):
    install()
    columns()
    install("revision=1", "revision=2, action_timing='previous'")
    assert columns()["label"].tolist() == [1]


@pytest.mark.parametrize(
    ("line", "fault"),
    [("1,2,up,0,0", ("unreadable", "Export the flight again")), ("nan,2,0,0,0", ("not_finite", "step 3"))],
)
def test_a_bad_file_is_rejected_by_the_plugin_or_by_playmill(project, install, rejection, line, fault):
    install()
    with (project.captures / "a.CSV").open("a") as file:
        file.write(line)
    rejection(*fault)


@pytest.mark.parametrize(("old", "new"), [('"rewards"', '"reward"'), ("table[:, 3]", "table[1:, 3]")])
def test_a_malformed_block_is_blamed_on_its_reader(install, rejection, old, new):
    install(old, new)
    rejection("bad_block", "lander")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import numpy", "import absent"),
        ('name="lander"', 'name="tedd"'),
        *(('(".csv",)', suffixes) for suffixes in ('(".csv")', '("csv",)', '(".csv.gz",)', "()")),
        ("revision=1", "action_timing='next'"),
    ],
)
def test_a_format_that_cannot_be_loaded_stops_the_build(project, install, old, new):
    install(old, new)
    with pytest.raises(PlaymillError, match="lander_format:LANDER"):
        project.build()


def test_two_added_formats_cannot_share_a_name(project, install):
    install()
    (entry_points,) = project.folder.glob("site/*/entry_points.txt")
    entry_points.write_text(f"{entry_points.read_text()}other = lander_format:LANDER\n")
    with pytest.raises(PlaymillError, match="a name of its own"):
        project.build()
