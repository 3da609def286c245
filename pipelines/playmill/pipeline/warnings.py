"""Gathers the warnings of every stage, for the commands and the UI to show."""

from playmill.config.stages import RecipeSettings, ShardSettings
from playmill.edits.news import edit_warnings, edits_file_warnings
from playmill.merge.findings import Findings
from playmill.merge.merged_set import MergedSet
from playmill.pipeline.snapshot import Snapshot
from playmill.publishing.frames import storage_hints
from playmill.quality.idle import idle_seconds_hints
from playmill.recipes.choose import recipe_hints
from playmill.sessions.selection import Selection
from playmill.storage.forms import as_stored


def with_warnings(
    snapshot: Snapshot, merged: MergedSet, findings: Findings, *, with_old_moves: bool = False
) -> Selection:
    """Returns the snapshot's selection with the audits' open findings and all other warnings of a build added.

    Warnings that episodes changed split are left out once the current version has those splits, unless `with_old_moves`
    is true.
    """
    settings, summary, latest = snapshot.settings, merged.summary, snapshot.latest
    has_new_splits = not latest or latest.manifest.sources != summary.sources
    of_dataset = [
        *(summary.moves if has_new_splits or with_old_moves else []),
        *summary.warnings,
        *findings.warnings,
        *recipe_hints(as_stored(summary.sample_schema, ShardSettings.of(settings)), RecipeSettings.of(settings)),
        *storage_hints(summary.sample_schema, settings),
        *(idle_seconds_hints(snapshot.selection.recordings) if settings.idle_seconds else ()),
        *edit_warnings(snapshot.placement, settings.edits),
        *edits_file_warnings(snapshot.placement, settings.edits),
    ]
    of_recordings = [(each.recording, each.as_message()) for each in findings.open]
    return snapshot.selection.with_warnings([*of_recordings, *((None, each) for each in of_dataset)])
