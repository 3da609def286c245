"""Mends damaged files with the stages of an ordinary build. A file is replaced only by one with the right checksum."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from playmill.captures.inventory import Fingerprint, take_inventory
from playmill.captures.scan import Capture
from playmill.config.settings import CompactSettings, Settings
from playmill.config.stages import AuditSettings, DeviceSettings, Encoding, ReadSettings, RecipeSettings, ScanSettings
from playmill.edits.placed import Edits
from playmill.formats.registry import wanted_names
from playmill.merge.findings import Findings, find_faults
from playmill.merge.merged_set import merge_into
from playmill.merge.splits import Assignment
from playmill.merge.summary import SourceRecording, session_ids
from playmill.model.errors import MissingPackageError, PlaymillError
from playmill.model.names import SESSION_ID, SPLITS, UNPLACED
from playmill.model.records import content_name
from playmill.model.schema import Stream
from playmill.old_stores.sessions import upgrade_sessions
from playmill.old_stores.tables import label_columns_lacking
from playmill.publishing.plan import Plan
from playmill.publishing.publish import EPISODES, FINDINGS, write_tables
from playmill.publishing.shards import write_shards
from playmill.quality.audit import audit
from playmill.recipes.choose import recorded_recipe
from playmill.runtime.progress import Progress
from playmill.runtime.workers import LocalPool
from playmill.sessions.conversion import write_form
from playmill.sessions.intake import Sessions, start_reading
from playmill.sessions.reading import identify, source_of
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session, find_session
from playmill.storage.files import file_hash, link_or_copy, put_in_place
from playmill.storage.forms import EXACT, LOSSLESS, PLAIN, Form, forms_for
from playmill.storage.store import Store
from playmill.tables.npy import save_columns
from playmill.versions.checksums import CHECKSUMS, check_file, with_block_checksums
from playmill.versions.manifest import MANIFEST, Manifest, Version, last_published, make_latest, versions
from playmill.versions.served import write_frame_file
from playmill.versions.verify import Verified


class Repair:
    """Needs the store's writer lock. What cannot be mended is left as it is, with a note of why."""

    def __init__(self, store: Store, settings: Settings, found: Verified, progress: Progress) -> None:
        self._store, self._settings, self._progress = store, settings, progress
        self._workers = LocalPool(settings.worker_count)
        self._checksums, self._damaged = found.checksums, set(found.damaged)
        self._sound = {checksum: path for path, checksum in found.checksums.items() if path not in self._damaged}
        self._read_again: dict[str, Session] = {}
        """By content. A newer reader gives a session another name than the one that an old version knows."""

    def run(self) -> None:
        if not self._checksums:  # A damaged record of the store's has hidden the lists of files.
            self._say_what_is_left()
            return
        if self._store.latest_pointer in self._damaged and (last := last_published(self._store)):
            make_latest(self._store, last.name)
            self._damaged.remove(self._store.latest_pointer)
        self._copy_from_twins()
        self._make_from_exact_siblings()
        self._mend_sessions()
        upgrade_sessions(self._store, self._workers, self._progress)
        for folder, manifest in reversed(versions(self._store).items()):  # A base is mended before its appends.
            try:
                self._mend_version(Version(folder, manifest))
            except PlaymillError as error:
                self._progress.note(f"The version {folder.name} cannot be repaired. {error}")
        self._say_what_is_left()

    def _say_what_is_left(self) -> None:
        for path in sorted(self._damaged):
            if path.name == MANIFEST:
                self._progress.note(f"The version {path.parent.name} cannot be repaired without its manifest.")
            elif path.parent.parent == self._store.sessions:
                self._progress.note(f"{path} cannot be repaired: bring back the recording that it was read from.")
            elif path.parent == self._store.splits:
                self._progress.note(f"{path} cannot be repaired: bring back a copy.")
            elif path in self._store.records:
                self._progress.note(f"{path} cannot be repaired: bring back a copy, or delete it to forget it.")

    def _copy_from_twins(self) -> None:
        """This needs no recording, and what was linked before is linked again."""
        for path in sorted(self._damaged):
            if twin := self._sound.get(self._checksums.get(path, "")):
                self._replace(path, twin)

    def _make_from_exact_siblings(self) -> None:
        """A session that is a recording's only copy may have an image in two forms. Its own JPEGs cannot be made."""
        for path in sorted(each for each in self._damaged if each.parent.parent == self._store.sessions):
            if path not in self._checksums or not isinstance(
                session := find_session(self._store, path.parent.name), Session
            ):
                continue
            sound = {name: each for name, each in session.checksums.items() if path.parent / name not in self._damaged}
            session = session.model_copy(update={"checksums": sound})
            lossy = Encoding(storage="compact", compact=session.loss or CompactSettings())
            for image in (each for each in session.sample_schema.images if session.file_in(each, EXACT)):
                for form in {PLAIN, *forms_for(image, lossy)} - {LOSSLESS}:
                    if form.file_name(image.name) == path.name:
                        self._make_frames(path, session, image, form)
        self._copy_from_twins()

    def _mend_sessions(self) -> None:
        store = self._store
        names = {path.parent.name for path in self._damaged if path.parent.parent == store.sessions}
        damaged = [Version(*each) for each in versions(store).items() if self._is_damaged(each[0])]
        needs = [need for version in damaged for need in self._needs_of(version)]
        contents = {source.content for source, encoding in needs if not self._sound_session(source, encoding)}
        reading = ReadSettings.of(self._settings)
        if any(encoding and encoding.loss != reading.loss for _, encoding in needs):  # Exact pixels give every form.
            reading = reading.model_copy(update={"compact": CompactSettings()})
        if not (names or contents):
            return
        try:
            scanning = ScanSettings.of(self._settings).model_copy(update={"include": (), "exclude": ()})
            inventory = take_inventory(store, scanning, wanted_names(), self._settings.watch.settle_seconds)
        except PlaymillError as error:
            self._progress.note(str(error))
            return
        sessions = Sessions(inventory, reading)
        captures = []
        for capture, own_names in _recordings_of(sessions, names, contents):
            captures.append(capture)
            for folder in (store.sessions / name for name in own_names & names):
                self._damaged = {path for path in self._damaged if path.parent != folder}
                if folder.exists():  # Only now that its recording is known to be here, since it may be an only copy.
                    store.discard(folder)
        if captures:
            with start_reading(sessions, captures, self._workers, self._progress) as finish:
                sessions = finish()
        for session in (each for each in map(sessions.outcome, captures) if isinstance(each, Session)):
            self._read_again[session.content] = session
            self._sound |= {
                checksum: store.sessions / session.name / name for name, checksum in session.checksums.items()
            }

    def _needs_of(self, version: Version) -> list[tuple[SourceRecording, Encoding | None]]:
        """Each recording, with the encoding of its pixels if the damage calls for those, and not only for its rows."""
        manifest, encoding = version.manifest, version.manifest.shard_settings
        sources = _sources_by_id(manifest)
        hit = {sources[each.id].session for each in manifest.frame_files if version.folder / each.file in self._damaged}
        of_all = not manifest.frame_files and any(version.folder / s.file in self._damaged for s in manifest.all_shards)
        return [(source, encoding if of_all or source.session in hit else None) for source in manifest.sources]

    def _mend_version(self, version: Version) -> None:
        self._copy_from_twins()
        self._mend_frames(version)
        self._mend_tables_and_shards(version)
        self._mend_block_checksums(version)

    def _mend_block_checksums(self, version: Version) -> None:
        folder, manifest = version
        if folder / CHECKSUMS in self._damaged:
            blocks = {each.xxh3_128: check_file(folder / each.file, each.xxh3_128) for each in manifest.data_files}
            with self._store.staging() as staged:
                with_block_checksums(staged, manifest, blocks)
                self._replace(folder / CHECKSUMS, staged / CHECKSUMS)

    def _mend_tables_and_shards(self, version: Version) -> None:
        others = {each.file for each in version.manifest.files} - {each.file for each in version.manifest.frame_files}
        others.discard(CHECKSUMS)
        if not (files := {file for file in others if version.folder / file in self._damaged}):
            return
        threads, lacking = self._settings.worker_count, label_columns_lacking(version.manifest.format)
        with self._store.staging() as folder:
            plan, findings = self._plan_again(version, folder)
            self._replace_tables(
                version, folder, write_tables(folder, plan, findings, threads, lacking, files & {FINDINGS, EPISODES})
            )
            if not (files := files - {FINDINGS, EPISODES}):
                return
            plan = replace(plan, base=self._ordered_like(version))
            self._replace_tables(version, folder, write_tables(folder, plan, findings, threads, lacking, files))
            if shards := [shard for shard in plan.shards if shard.file in files]:
                for written in write_shards(plan, shards, self._workers, DeviceSettings.of(self._settings)):
                    self._replace(version.folder / written.shard.file, written.location)
                self._store.discard(self._store.unpublished_shards)

    def _mend_frames(self, version: Version) -> None:
        """Their sessions may have another form by now."""
        manifest, encoding = version.manifest, version.manifest.shard_settings
        sources, stored = _sources_by_id(manifest), {each.name: each for each in manifest.stored_schema.images}
        images = {each.name: each for each in manifest.sample_schema.images}
        for file in (each for each in manifest.frame_files if version.folder / each.file in self._damaged):
            image, session = images[file.tensor], self._session(sources[file.id], encoding)
            name = (form := forms_for(image, encoding)[0]).file_name(image.name)
            with self._store.staging() as folder:
                if name in session.checksums:
                    made = self._store.sessions / session.name / name
                else:
                    made = folder / name
                    write_form(self._store.sessions / session.name, session, image, form, made, lambda _: None)
                if file.blank:
                    write_frame_file(made, folder, file, stored[image.name], None, lambda _: None)
                self._replace(version.folder / file.file, folder / file.file if file.blank else made)

    def _make_frames(self, path: Path, session: Session, image: Stream, form: Form) -> None:
        with self._store.staging() as folder:
            write_form(self._store.sessions / session.name, session, image, form, folder / path.name, lambda _: None)
            self._replace(path, folder / path.name)

    def _plan_again(self, version: Version, folder: Path) -> tuple[Plan, Findings]:
        """From the version's own recordings, settings and splits, whatever those are now."""
        manifest = version.manifest
        schema, merging, encoding = manifest.stored_schema, manifest.merge_settings, manifest.shard_settings
        chosen = recorded_recipe(manifest.recipe, schema, schema.inputs, RecipeSettings.of(self._settings))
        selected = [Selected(each.path, each.day, self._session(each, need)) for each, need in self._needs_of(version)]
        splits = [np.full(each.session.episodes, UNPLACED, np.int8) for each in selected]
        for source, placed in zip(manifest.sources, splits, strict=True):
            for name, episodes in source.episodes.items():
                placed[episodes] = SPLITS.index(name)
        audited = audit(
            self._store, selected, AuditSettings(action_timing=merging.action_timing), self._workers, self._progress
        )
        precedence = [source.precedence for source in manifest.sources]
        recorded, threads = Assignment(np.concatenate(splits), [], []), self._settings.worker_count
        store, edits = self._store, Edits(manifest.edits)
        merged = merge_into(folder, store, selected, audited, merging, edits, precedence, lambda _: recorded, threads)
        save_columns(merged.sources, {SESSION_ID: session_ids(source.session for source in manifest.sources)})
        plan = Plan(self._store, merged, chosen, encoding, manifest.publish_settings, None, self._progress)
        return plan, find_faults(merged, audited, edits)

    def _session(self, source: SourceRecording, encoding: Encoding | None) -> Session:
        session = self._sound_session(source, None) or self._read_again.get(source.content)
        if (
            not session
            or (encoding and not session.can_give(encoding))
            or max(chain([0], *source.episodes.values())) >= session.episodes
        ):
            raise PlaymillError(
                f"It needs {source.path} as it then was: bring it back, with the settings that read it."
            )
        return session

    def _sound_session(self, source: SourceRecording, encoding: Encoding | None) -> Session | None:
        if self._is_damaged(self._store.sessions / source.session):
            return None
        session = find_session(self._store, source.session)
        return session if isinstance(session, Session) and (not encoding or session.can_give(encoding)) else None

    def _ordered_like(self, version: Version) -> Version | None:
        """A full version's order follows from the seed. An appended one's is in its label tables, or its base's."""
        manifest = version.manifest
        if manifest.version == manifest.content:
            return None
        published = versions(self._store).items()
        bases = [
            Version(*each) for each in published if content_name(manifest.content, each[1].version) == manifest.version
        ]
        for each in (version, *bases):
            if not any(each.folder / split.labels.file in self._damaged for split in each.manifest.splits.values()):
                return each
        raise PlaymillError("Its order was only in its label tables, since the version it was appended to has gone.")

    def _replace_tables(self, version: Version, folder: Path, files: Iterable[str]) -> None:
        for file in files:
            self._replace(version.folder / file, folder / file)

    def _is_damaged(self, folder: Path) -> bool:
        return any(path.is_relative_to(folder) for path in self._damaged)

    def _replace(self, path: Path, made: Path) -> None:
        if file_hash(made) != self._checksums[path]:
            self._progress.note(f"{path} cannot be repaired: it came out different when it was made again.")
            return
        with self._store.staging() as folder:
            link_or_copy(made, folder / made.name)
            put_in_place(folder / made.name, path)
        self._damaged.remove(path)
        self._sound[self._checksums[path]] = path


def _sources_by_id(manifest: Manifest) -> dict[int, SourceRecording]:
    ids = session_ids(source.session for source in manifest.sources).tolist()
    return dict(zip(ids, manifest.sources, strict=True))


def _recordings_of(sessions: Sessions, names: set[str], contents: set[str]) -> Iterator[tuple[Capture, set[str]]]:
    """The recordings that have one of those contents or sessions, each with the names that its session may have."""

    def is_wanted(fingerprint: Fingerprint) -> bool:
        return fingerprint.content in contents or not names.isdisjoint(sessions.names.to_look_for(fingerprint))

    for capture in (each for each in sessions.inventory.captures if not each.unreachable):
        if (known := sessions.inventory.fingerprint(capture)) is None or is_wanted(known):
            # Hashed anew: a recording can rot too, and its stamp would not show it.
            with suppress(OSError, MissingPackageError):
                if is_wanted(fingerprint := identify(source_of(capture, sessions.settings))):
                    yield capture, set(sessions.names.to_look_for(fingerprint))
