"""Estimates the size of the next build before any of it is made, so that the sensor can put off a large one."""

from playmill.config.stages import MergeSettings, ShardSettings
from playmill.pipeline.snapshot import Snapshot
from playmill.publishing.frames import bytes_for, conversions_for
from playmill.publishing.room import bytes_to_copy, bytes_to_write


def bytes_of_next_build(snapshot: Snapshot) -> int:
    selection, settings, store = snapshot.selection, snapshot.settings, snapshot.store
    if selection.schema is None:
        return 0
    selected, base = selection.recordings, snapshot.append_base(selection.schema)
    merging, sharding = MergeSettings.of(settings), ShardSettings.of(settings)
    recipe = snapshot.recipe_for(selection.schema)
    shards = bytes_to_write(selected, recipe, base.manifest if base else None, merging, sharding)
    copies = bytes_to_copy(store, selected, snapshot.edits, merging, sharding)
    conversions = conversions_for(store, selected, sharding, snapshot.sessions.out_of_reach(e.path for e in selected))
    return shards + copies + bytes_for(store, conversions, settings.worker_count).written
