"""Made `release-2` with release 2. Never run it with a later one, which would remember other things.

Its last version holds notes, and remembers each cut as it was while its file was short.
"""

import shutil
import sys
from pathlib import Path

from playmill.edits.file import Edit, add_edit
from playmill.edits.placing import Placer
from playmill.pipeline import Pipeline
from support.editing import part, play, table, write_edits
from support.project import Project

project = Project(Path(sys.argv[1]))
by_hand = {"end.npz": slice(170), "start.npz": slice(160, None), "trimmed.npz": slice(25, None)}
kept = by_hand | {"page.npz": slice(170)}
for seed, path in enumerate(kept):
    project.record_arrays(path, **play(seed, (220,)))
cuts = [table(recording=path, rows=[150, 200], note="my password") for path in by_hand]
write_edits(project, *cuts, table("note", recording="end.npz", note="my password"))
with Pipeline.writing(project.settings()) as pipeline:
    placer = Placer(pipeline.store, pipeline.selection.recordings)
add_edit(placer.marked(Edit(decision="cut", recording="page.npz", rows=(150, 200))), pipeline.settings)
first = project.build()
for seed, (path, rows) in enumerate(kept.items()):
    project.record_arrays(path, **part(play(seed, (220,)), rows))
project.build()
for each in [
    first,
    *project.store.glob(".playmill-*"),
    *project.store.glob("*.lock"),
    project.store / "fingerprints.json",
]:
    shutil.rmtree(each) if each.is_dir() else each.unlink()
