"""Estimates the size of the next build before any of it is made, so that the sensor can put off a large one.

There is no merged set yet, so this goes by the counts in the sessions' summaries.
"""

from contextlib import suppress
from pathlib import Path

from playmill.captures.paths import pinned_split
from playmill.config.stages import MergeSettings, ShardSettings
from playmill.model.names import SPLITS
from playmill.model.schema import Schema
from playmill.pipeline.snapshot import Snapshot
from playmill.publishing.conversion import conversions_for
from playmill.publishing.plan import stored_tensors, tensors_of
from playmill.publishing.room import bytes_to_convert
from playmill.sessions.frame_files import first_of, frame_files
from playmill.storage.forms import EXACT, as_stored, forms_for
from playmill.versions.tensor_file import sample_bytes


def bytes_of_next_build(snapshot: Snapshot) -> int:
    schema, selected = snapshot.selection.schema, snapshot.selection.recordings
    if schema is None:
        return 0
    merging, sharding = MergeSettings.of(snapshot.settings), ShardSettings.of(snapshot.settings)
    only_copies = snapshot.sessions.out_of_reach(each.path for each in selected)
    converted = sum(bytes_to_convert(conversions_for(snapshot.store, selected, sharding, only_copies)))
    copied = 0 if sharding.storage == "normalized" else _bytes_of_copies(snapshot, merging, sharding)
    return _bytes_of_shards(snapshot, schema, merging, sharding) + converted + copied


def _bytes_of_shards(snapshot: Snapshot, recorded: Schema, merging: MergeSettings, sharding: ShardSettings) -> int:
    selected, schema = snapshot.selection.recordings, as_stored(recorded, sharding)
    with_reward = any(each.session.has_reward for each in selected)
    chosen = snapshot.recipe_for(recorded)
    tensors = tensors_of(schema, chosen.record, chosen.fit(schema), merging.stack, with_reward=with_reward)
    tallies = [each.session.tallies[each.session.timing(merging.action_timing)] for each in selected]
    count = sum(each.samples + each.without_class * merging.keeps_rows_without_class for each in tallies)
    if (base := snapshot.append_base(recorded)) and base.manifest.tensors == tensors:
        pins = {each.session.name: pinned_split(each.path) for each in selected}
        staying = [each for each in base.manifest.sources if each.session in pins]
        kept = sum(
            each.samples for each in staying if (pin := pins[each.session]) < 0 or each.episodes.keys() <= {SPLITS[pin]}
        )
        sizes = sorted((shard.samples for shard in base.manifest.shards), reverse=True)
        # At worst, every sample that has gone was in a shard of its own, and that shard is written again.
        rewritten = sum(sizes[: sum(sizes) - kept])
        count -= max(0, kept - rewritten)
    return count * sample_bytes(stored_tensors(tensors, schema, sharding.storage))


def _bytes_of_copies(snapshot: Snapshot, merging: MergeSettings, sharding: ShardSettings) -> int:
    """Estimates the bytes of the frame files that the next build may copy in order to zero cut or dropped frames."""
    cuts = {edit for edit in snapshot.edits if edit.decision == "cut"}
    latest, already_copied = snapshot.latest and snapshot.latest.manifest, set()
    if latest and latest.block_checksums and latest.merge_settings == merging:
        changed = {cut.recording for cut in cuts ^ {each.as_written for each in latest.edits if each.decision == "cut"}}
        if latest.shard_settings.storage == sharding.storage:
            already_copied = {each.session for each in latest.sources if each.path not in changed}
    with_cuts, total = {cut.recording for cut in cuts}, 0
    for path, _, session in snapshot.selection.recordings:
        lacks_classes = session.tallies[session.timing(merging.action_timing)].without_class
        if session.name not in already_copied and (merging.drop or path in with_cuts or lacks_classes):
            for image in session.recorded_schema.images:
                held = frame_files(snapshot.store.sessions / session.name, image, session.checksums)
                if file := first_of(held, (*forms_for(image, sharding), *EXACT)):
                    with suppress(FileNotFoundError):  # A build may be converting the session.
                        total += Path(file.path).stat().st_size
    return total
