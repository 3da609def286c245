"""Tags, `keep`, and versions that are open."""

import subprocess
import sys

import pytest

import playmill
from playmill.model.errors import PlaymillError
from upkeep.tools import published

# A loader's forked worker that lets go of the dataset must not free it for its parent.
READER = """
import os, sys, playmill
data = playmill.open_dataset(sys.argv[1])
if hasattr(os, "fork"):
    if not os.fork():
        del data
        os._exit(0)
    os.wait()
print("open", flush=True)
sys.stdin.read()
"""


def grown(project, seed, **settings):
    project.record(f"{seed}.npz", seed)
    return project.build(**settings)


def test_a_tag_keeps_a_version_and_opens_it_until_it_is_deleted(recorded, cli):
    first = recorded.build()
    grown(recorded, 4)
    assert cli("tag", "paper", first.name[:8], "--json").answer == {"tag": "paper", "dataset": str(first)}
    third = grown(recorded, 5, keep=1)
    assert published(recorded) == {first, third}
    assert playmill.open_dataset(recorded.store, version="paper").path == first
    assert [each["tags"] for each in cli("status", "--json").answer["versions"]] == [[], ["paper"]]
    assert cli("gc", "--all", "--json").answer["versions"] == []
    cli("tag", "paper", "--delete")
    assert cli("gc", "--all", "--json").answer["versions"] == [str(first)]
    with pytest.raises(PlaymillError, match="no tag or version 'paper'"):
        playmill.open_dataset(recorded.store, version="paper")


def test_a_wrong_tag_changes_nothing(recorded, cli):
    recorded.build()
    cli("tag", "paper")
    recorded.build(seed=1)
    before = (recorded.store / "tags.json").read_bytes()
    calls = [["paper"], ["latest"], ["a/b"], ["other", "--delete"], ["other", "abcdef"]]
    assert [cli("tag", *call).exit_code for call in calls] == [2] * 5
    assert (recorded.store / "tags.json").read_bytes() == before


def test_keep_counts_each_set_of_settings_apart(recorded):
    others = {recorded.build(seed=1), recorded.build(recipe={"mean": 1})}
    made = [grown(recorded, seed, recipe={"mean": "train"}) for seed in range(4, 8)]
    assert published(recorded) == others | set(made[-2:])


def test_an_open_version_stays_until_its_reader_is_killed(recorded, cli):
    first = recorded.build()
    command = [sys.executable, "-c", READER, recorded.store]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "open\n"
        second = grown(recorded, 4, keep=1)
        cli("gc", "--all")
        assert published(recorded) == {first, second}
        reader.kill()
    cli("gc", "--all")
    assert published(recorded) == {second}
