"""The `playmill` command, in this process or in one that gets a signal."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from playmill.storage.files import file_hash
from playmill_cli.main import app

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups to signal")


def flags(captures, store, **settings):
    """The edits' folder is the project's, which gets the splits file, wherever the command runs."""
    settings = {"device": "cpu", "watch.settle_seconds": 0, "edits": store.parent / "edits.toml"} | settings
    return [f"--captures={captures}", f"--store={store}", *(f"--set={key}={value}" for key, value in settings.items())]


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run(project, **settings):
    return invoke("run", *flags(project.captures, project.store, **settings))


def refusal(result):
    """The one sentence of a command that failed."""
    assert result.exit_code == 1, result.output
    (line,) = result.stderr.splitlines()
    return line


def signalled(store, arguments, signal_name="SIGKILL", phase="none", number=0):
    command = [sys.executable, Path(__file__).with_name("signalled.py"), store, signal_name, phase, str(number)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *arguments], cwd=store.parent, start_new_session=True, **pipes) as process:
        try:
            stdout, stderr = process.communicate(timeout=180)
        finally:
            process.kill()
    assert not [pid for pid in psutil.pids() if _lives_in_group(pid, process.pid)]
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(folder).as_posix(): file_hash(path) for path in files}


def _lives_in_group(pid, group):
    try:
        return os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (ProcessLookupError, psutil.NoSuchProcess):
        return False
