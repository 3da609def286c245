"""Makes one case from its seed, and reads it as a build would."""

import random
import shutil

from fuzz.cases import PARSERS
from playmill.captures.scan import scan
from playmill.config.settings import Settings
from playmill.config.stages import Encoding, ReadSettings, ScanSettings
from playmill.edits.file import Edit, read_edits, without_notes
from playmill.formats.reader import Source
from playmill.model.errors import PlaymillError
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.quality.profile import PROFILE_JSON
from playmill.quality.profiling import profile_of
from playmill.sessions.reading import identify, read
from playmill.sessions.session import Session
from support.editing import add_edit, remove_edit


def is_valid(parser, seed, folder):
    """The case's files stay in `folder`/captures. Any exception is a find."""
    draw, captures, session = random.Random(seed), folder / "captures", folder / "session"
    for each in (captures, session):
        shutil.rmtree(each, ignore_errors=True)
        each.mkdir(parents=True)
    files = PARSERS[parser](draw)
    for name, content in files.items():
        (captures / name).write_bytes(content)
    if parser == "edits":
        return _edits_apply(captures)
    settings = Settings(salvage=parser == "zip-salvage" or (parser != "zip" and draw.random() < 0.5))
    found = scan(ScanSettings.of(settings).model_copy(update={"captures": captures}), 0).captures
    reading = ReadSettings.of(settings)
    return any([_is_valid(Source(capture.files, reading), session) for capture in found])  # noqa: C419  Each is a trial.


def _edits_apply(captures):
    """They are placed, the rows are merged, and then the page adds an edit and takes it out."""
    file, mine = captures.parent / "edits.toml", Edit(decision="cut", recording="b.npz")
    shutil.copy(captures / file.name, file)
    settings = Settings(captures=captures, store=captures.parent / "store", edits=file, workers=1)
    try:
        with take_turn(settings) as turn:
            snapshot = stages.read_recordings(turn, turn.look())
            stages.merge_and_audit(turn, snapshot)
        assert add_edit(mine, settings)
        assert remove_edit(mine, settings)
    except PlaymillError:
        return False
    assert without_notes(read_edits(file)) == snapshot.edits
    return True


def _is_valid(source, session):
    outcome = read(source, identify(source), session, lambda _: None, Encoding(storage="compact"))
    outcome.model_dump_json()  # The store must be able to keep it.
    if isinstance(outcome, Session):
        PROFILE_JSON.validate_json(PROFILE_JSON.dump_json(profile_of(outcome, session)))
    for file in session.iterdir():
        file.unlink()
    return isinstance(outcome, Session)
