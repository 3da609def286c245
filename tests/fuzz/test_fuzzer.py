import os
import pickle
import subprocess
import sys

import pytest

from fuzz.cases import PARSERS
from fuzz.trial import is_valid


@pytest.mark.slow
@pytest.mark.parametrize("parser", PARSERS)
def test_some_mutated_files_are_read_and_the_rest_are_rejected(tmp_path, monkeypatch, parser):
    monkeypatch.setenv("PLAYMILL_DEBUG", "1")
    assert {is_valid(parser, seed, tmp_path) for seed in range(60)} == {True, False}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_a_crash_fails_the_run_and_its_input_is_saved(tmp_path, repository):
    script = "from fuzz.__main__ import main; import playmill.formats.unity as u; u.ProtobufFile = None; main()"
    run = subprocess.run(
        [sys.executable, "-c", script, "--seconds", "0.2", "demo"],
        env=os.environ
        | {
            "PYTHONPATH": os.pathsep.join(str(repository / each) for each in ("tests", "pipelines")),
            "TMPDIR": str(tmp_path),
        },
        capture_output=True,
        text=True,
    )
    assert (run.returncode, "TypeError" in run.stderr, " 0 valid" in run.stdout) == (1, True, True)
    assert len(list(tmp_path.glob("playmill-fuzz-*/demo-0-*/a.demo"))) == 1


def test_a_record_that_holds_itself_is_rejected(project, monkeypatch):
    monkeypatch.setenv("PLAYMILL_DEBUG", "1")
    record = [1]
    record.append([record])
    (project.captures / "a.pkl").write_bytes(pickle.dumps(record))
    assert project.verdicts()["a.pkl"].code == "nested_too_deep"
