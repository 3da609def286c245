"""What `status` foretells, which versions are pruned, and how often a run looks."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from playmill.storage.seals import seal, unseal
from playmill.versions import manifest
from upkeep.tools import published

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

# The child waits for a line. It then ends as any program does, running its finalisers.
FORKED = """
import gc, os, sys, playmill
data = playmill.open_dataset(sys.argv[1])
if not os.fork():
    sys.stdin.readline()
    sys.exit()
if sys.argv[2] == "child":
    del data
    gc.collect()
print("forked", flush=True)
os.wait()
print("child gone", flush=True)
sys.stdin.read()
"""


def grown(project, seed, **settings):
    project.record(f"2020-04-03/{seed}.npz", seed)
    return project.build(**settings)


def rewrite(file, **fields):
    file.write_bytes(seal(json.dumps(json.loads(unseal(file.read_bytes())) | fields)))


def as_if_built_with(version, seed):
    """The name of a copy whose manifest gives another seed, which is quicker than building it."""
    file = shutil.copytree(version, version.with_name(f"{seed:020x}")) / "manifest.json"
    rewrite(file, version=file.parent.name, settings=json.loads(file.read_text())["settings"] | {"seed": seed})
    return file.parent.name


def shards(version):
    return {file.stat().st_ino for file in version.glob("shards/*")}


def foretold_and_done(project, cli, *flags):
    """What `status` says, and what `run` then does, going by the files that it leaves."""
    options = [part for flag in flags for part in ("--set", flag)]
    status = cli("status", "--json", *options).answer
    assert status["current"] == (status["next_build"] == "nothing")
    before = status["dataset"] and shards(Path(status["dataset"]))
    after = cli("run", "--json", *options).answer["dataset"]
    assert cli("status", "--json", *options).answer["current"]
    if after == status["dataset"]:
        return status["next_build"], "nothing"
    return status["next_build"], "append" if before and before <= shards(Path(after)) else "reshuffle"


@pytest.mark.slow
def test_status_foretells_a_full_run(recorded, cli):
    assert cli("status", "--json").answer["next_build"] == "reshuffle"
    recorded.build()
    recorded.record("2020-04-03/4.npz", 4)
    assert foretold_and_done(recorded, cli) == ("reshuffle", "reshuffle")


@pytest.mark.slow
def test_status_foretells_an_append_and_the_full_run_that_reshuffles_it(recorded, cli):
    recorded.build()
    recorded.record("2020-04-03/4.npz", 4)
    assert foretold_and_done(recorded, cli, "mode=append") == ("append", "append")
    assert foretold_and_done(recorded, cli, "mode=append") == ("nothing", "nothing")
    assert foretold_and_done(recorded, cli) == ("reshuffle", "reshuffle")
    assert foretold_and_done(recorded, cli) == ("nothing", "nothing")


@pytest.mark.slow
def test_status_foretells_that_an_append_with_another_seed_reshuffles(recorded, cli):
    recorded.build()
    assert foretold_and_done(recorded, cli, "mode=append", "seed=1") == ("reshuffle", "reshuffle")


@pytest.mark.parametrize("history", ["kept", "absent"])
def test_a_version_dated_in_the_future_does_not_outlive_newer_ones(recorded, history):
    file = recorded.build() / "manifest.json"
    rewrite(file, created="2999-01-01T00:00:00Z")
    second = grown(recorded, 4)
    if history == "absent":  # As in a store of format 1.
        (recorded.store / "history.json").unlink()
    third = grown(recorded, 5)
    assert published(recorded) == {second, third}


@pytest.mark.slow
@needs_fork
@pytest.mark.parametrize("holder", ["child", "parent"])
def test_a_forked_version_stays_until_the_last_process_that_has_it_open_has_gone(recorded, holder):
    first = recorded.build()
    command = [sys.executable, "-c", FORKED, recorded.store, holder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "forked\n"
        second = grown(recorded, 4, keep=1)
        assert published(recorded) == {first, second}

        print(file=reader.stdin, flush=True)
        assert reader.stdout.readline() == "child gone\n"
        recorded.build(keep=1)
        assert published(recorded) == ({first, second} if holder == "parent" else {second})
    recorded.build(keep=1)
    assert published(recorded) == {second}


@pytest.mark.slow
def test_a_run_with_a_new_file_lists_each_folder_once_and_parses_each_manifest_once(recorded, cli, monkeypatch):
    # Each set of settings keeps its own versions, so a sweep leaves many.
    first = recorded.build()
    versions = [first.name, *(as_if_built_with(first, seed) for seed in range(1, 17))]
    recorded.record("2020-04-04/4.npz", 4)
    listed, parsed = Counter(), Counter()
    scandir, parse = os.scandir, manifest.Manifest.model_validate_json

    def counted_scandir(folder="."):
        listed[str(folder)] += 1
        return scandir(folder)

    def counted_parse(content):
        parsed[json.loads(content)["version"]] += 1
        return parse(content)

    monkeypatch.setattr(os, "scandir", counted_scandir)
    monkeypatch.setattr(manifest.Manifest, "model_validate_json", counted_parse)
    manifest._parsed.clear()  # As in a new process.
    assert Path(cli("run", "--json").answer["dataset"]).name not in versions

    assert [listed[str(recorded.captures / name)] for name in ("", "2020-04-03", "2020-04-04")] == [1, 1, 1]
    assert parsed == dict.fromkeys(versions, 1)
