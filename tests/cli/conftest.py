import json

import pytest
from typer.testing import CliRunner

from playmill_cli.main import app


@pytest.fixture
def cli(project, monkeypatch):
    """Runs a command in the project's folder. With `--json`, the result has the parsed `answer`."""
    monkeypatch.chdir(project.folder)

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert "Traceback" not in result.output
        assert "fault of its own" not in result.output
        result.answer = json.loads(result.stdout) if "--json" in arguments else None
        return result

    return invoke
