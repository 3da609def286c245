"""Makes one case from its seed, and reads it as a build would."""

import random
import shutil

from fuzz.cases import PARSERS
from playmill.captures.scan import scan
from playmill.config.settings import Settings
from playmill.config.stages import Encoding, ScanSettings
from playmill.formats.registry import wanted_names
from playmill.quality.profile import PROFILE_JSON
from playmill.quality.profiling import profile_of
from playmill.sessions.reading import identify, read, source_of
from playmill.sessions.session import Session


def is_valid(parser, seed, folder):
    """The case's files stay in `folder`/captures. Any exception is a find."""
    draw, captures, session = random.Random(seed), folder / "captures", folder / "session"
    for each in (captures, session):
        shutil.rmtree(each, ignore_errors=True)
        each.mkdir(parents=True)
    files = PARSERS[parser](draw)
    for name, content in files.items():
        (captures / name).write_bytes(content)
    settings = Settings(salvage=parser == "zip-salvage" or (parser != "zip" and draw.random() < 0.5))
    found = scan(ScanSettings.of(settings).model_copy(update={"captures": captures}), wanted_names(), 0).captures
    return any([_is_valid(source_of(capture, settings), session) for capture in found])  # noqa: C419  Each is a trial.


def _is_valid(source, session):
    outcome = read(source, identify(source), session, lambda _: None, Encoding(storage="compact"))
    outcome.model_dump_json()  # The store must be able to keep it.
    if isinstance(outcome, Session):
        PROFILE_JSON.validate_json(PROFILE_JSON.dump_json(profile_of(outcome, session)))
    for file in session.iterdir():
        file.unlink()
    return isinstance(outcome, Session)
