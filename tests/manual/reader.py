"""Follows a page as its reader would: runs each example in order, in the current folder."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from http.cookiejar import CookieJar
from pathlib import Path
from unittest import mock

import pytest
import tomlkit
import yaml

from manual.plugin import installed
from playmill.config.source import SettingsSource, read_toml
from playmill.versions.manifest import read_manifest
from support.project import run_stages
from support.servers import free_port
from support.tools import missing

_EDITS = {"cut", "label", "dismiss", "note", "sync"}
_A_BUCKET = re.compile(r"\b(?:s3|gs|az|hf|sftp)://")


class Reader:
    """Runs one page's examples. A scene prepares what the page takes for granted, and checks what it promises."""

    def __init__(self, examples, programs, cli):
        self.examples, self._left = examples, list(examples)
        self._programs, self.cli, self.plugins = programs, cli, ExitStack()
        self._home = Path.cwd()
        self.names = {"__name__": "__manual__"}
        """The variables that the page's Python blocks share."""
        self.stand_ins = {"~/": f"{self._home.as_posix()}/"}
        """Text to replace in each example, such as a placeholder or a path on the reader's machine."""
        self.exit_code = 0
        """What the next playmill commands must exit with."""
        self.may_gain_keys = False
        """Whether real JSON may have more keys than the page shows."""

    def __getitem__(self, name):
        return self.names[name]

    def read(self, *, until=None, through=None):
        """Runs the examples before the next whose code has `until`, or up to and with `through`, or else all."""
        count = len(self._left)
        if marker := until or through:
            found = [number for number, each in enumerate(self._left) if marker in each.code]
            assert found, f"no example that is left on the page has {marker!r}"
            count = found[0] + bool(through)
        for _ in range(count):
            example = self._left.pop(0)
            try:
                if not example.is_listed:
                    self._run(example)
            except Exception as error:
                error.add_note(f"The example is at {example}:\n{example.code}")
                raise

    def enter(self, folder):
        """Moves to another project's folder, for a page whose examples are about different recordings."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        os.chdir(folder)

    def configure(self, settings):
        """Puts these top-level keys in playmill.toml, and keeps its other keys."""
        file = Path("playmill.toml")
        file.write_text(tomlkit.dumps((read_toml(file) if file.exists() else {}) | settings), encoding="utf-8")

    def build(self):
        """Does the work of `playmill run --strict`, without the second that Dagster adds."""
        built = run_stages(SettingsSource.here().load())
        assert [each for each in built.snapshot.selection.verdicts if each.status in ("rejected", "waiting")] == []
        assert [each for each in read_manifest(built.version).edits if each.decision != "note" and not each.found] == []
        return built.version

    def _run(self, example):
        runner_of(example)(self, example._replace(code=self._with_stand_ins(example.code)))

    def _with_stand_ins(self, code):
        """Also puts a local folder in place of any bucket or hub."""
        for text, stand_in in self.stand_ins.items():
            code = code.replace(text, str(stand_in))
        return _A_BUCKET.sub(f"{self._home.as_uri()}/buckets/", code)

    def _python(self, example):
        # The blank lines give a traceback the page's own line numbers.
        exec(compile("\n" * (example.line - 1) + example.code, example.page, "exec"), self.names)

    def _toml(self, example):
        """Adds the block to the file that it is meant for, and builds, as the page would tell its reader to."""
        (block := Path("block.toml")).write_text(example.code, encoding="utf-8")
        values = read_toml(block)
        if "project" in values:
            (source,) = (each.code for each in self.examples if "playmill.Format(" in each.code)
            self.plugins.enter_context(installed(example.code, source, self._home / "site"))
        elif values.keys() <= _EDITS:
            with Path("edits.toml").open("a", encoding="utf-8") as file:
                file.write(f"{example.code}\n")
        else:
            for name, function in re.findall(r"(\w+\.py):(\w+)", example.code):
                own = [each.code for each in self.examples if f"def {function}(" in each.code]
                Path(name).write_text(own[0] if own else (self._programs / name).read_text("utf-8"), "utf-8")
            self.configure(values)
        self.build()

    def _csv(self, example):
        Path("captures", f"line{example.line}.csv").write_text(example.code, encoding="utf-8")

    def _json(self, example):
        """Compares the block's keys and types with what `playmill run --json` prints."""
        assert_same_shape(json.loads(example.code), self.cli("run", "--json").answer, "the answer", self.may_gain_keys)

    def _yaml(self, example):
        """Runs Dagster's job `build` with the block, as the Launchpad does."""
        from playmill_assets.project import build_defs

        job = build_defs(SettingsSource.here()).resolve_job_def("build")
        assert job.execute_in_process(yaml.safe_load(example.code)).success

    def _playmill(self, example):
        arguments = example.words[1:]
        result = self._review(arguments) if arguments[0] == "review" else self.cli(*arguments)
        assert result.exit_code == self.exit_code, result.output

    def _review(self, arguments):
        """Serves the review page on a free port, opens its link in place of a browser, and presses Ctrl-C."""
        pages, handler = [], signal.getsignal(signal.SIGTERM)

        def visit(link):
            direct, cookies = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
            with urllib.request.build_opener(direct, cookies).open(link) as page:
                pages.append(page.headers.get_content_type())
            raise KeyboardInterrupt

        with mock.patch("playmill_cli.commands.review.open_browser", visit):
            result = self.cli(*arguments, "--port", free_port(), "--browser")
        signal.signal(signal.SIGTERM, handler)
        assert pages == ["text/html"], result.output
        return result

    def _program(self, example):
        _, program, *arguments = example.words
        self.run_program(Path(program).name, *arguments)

    def run_program(self, name, *arguments):
        """Runs a program of examples/ in this process, which saves importing PyTorch again."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [name, *map(str, arguments)])
            patch.syspath_prepend(self._programs)
            file = self._programs / name
            code = compile(self._with_stand_ins(file.read_text(encoding="utf-8")), file, "exec")
            exec(code, {"__name__": "__main__", "__file__": str(file)})

    def _tool(self, example):
        if not shutil.which(example.words[0]):
            missing(f"{example.words[0]} is not installed")
        subprocess.run(example.words, check=True, stdin=subprocess.DEVNULL)

    def _cd(self, example):
        os.chdir(*example.words[1:])


_RUNNERS = {
    r"^python: ": Reader._python,
    r"^toml: ": Reader._toml,
    r"^csv: ": Reader._csv,
    r"^json: ": Reader._json,
    r"^yaml: resources:": Reader._yaml,
    r"^sh: playmill ": Reader._playmill,
    r"^sh: python \S+\.py": Reader._program,
    r"^sh: (ffmpeg|openssl) ": Reader._tool,
    r"^sh: cd ": Reader._cd,
}


def runner_of(example):
    """Returns the method that runs an example, or None if there is none for its kind."""
    return next((runner for pattern, runner in _RUNNERS.items() if example.matches(pattern)), None)


def assert_same_shape(shown, real, place, may_gain_keys):
    assert type(shown) is type(real), place
    if isinstance(shown, dict):
        assert shown.keys() <= real.keys() if may_gain_keys else shown.keys() == real.keys(), place
        for key in shown:
            assert_same_shape(shown[key], real[key], f"{place}.{key}", may_gain_keys)
    elif shown and isinstance(shown, list):
        assert_same_shape(shown[0], real[0], f"{place}[0]", may_gain_keys)
