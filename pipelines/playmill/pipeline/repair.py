"""Mends the files that `verify` found damaged. A version's file is replaced only by one with the right checksum.

The cheapest source comes first: an equal file elsewhere in the store, then the session's frames in another form, then
the recording. A version's own files are then made again from its sessions, by the stages of an ordinary build.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from playmill.captures.inventory import Fingerprint, Inventory, take_inventory
from playmill.captures.scan import Capture
from playmill.columns.definitions import define_columns
from playmill.columns.values import ColumnValues
from playmill.config.settings import CompactSettings, Settings
from playmill.config.stages import ColumnSettings, DeviceSettings, Encoding, ReadSettings, RecipeSettings, ScanSettings
from playmill.formats.reader import Source
from playmill.merge.summary import SourceRecording, session_ids
from playmill.model.errors import MissingPackageError, PlaymillError
from playmill.model.records import content_name
from playmill.model.schema import Stream
from playmill.old_stores.tables import columns_lacking
from playmill.old_stores.upgrade import upgrade_sessions
from playmill.pipeline.stages import merge_again
from playmill.publishing.conversion import file_in_version, write_black, write_form
from playmill.publishing.plan import Plan
from playmill.publishing.shards import write_planned_shards
from playmill.publishing.tables import EPISODES, FINDINGS, write_tables
from playmill.recipes.choose import recorded_recipe
from playmill.runtime.progress import Progress
from playmill.runtime.workers import LocalPool
from playmill.sessions.frame_files import added_path, first_of, frame_files, require_first_of
from playmill.sessions.intake import Sessions, start_reading
from playmill.sessions.reading import identify
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session, find_session
from playmill.storage.files import file_hash
from playmill.storage.forms import EXACT, LOSSLESS
from playmill.storage.frames import Form
from playmill.storage.store import Store
from playmill.versions.checksums import CHECKSUMS, check_file, with_block_checksums
from playmill.versions.manifest import MANIFEST, Manifest, Version, last_published, make_latest, versions
from playmill.versions.served import write_frame_file
from playmill.versions.verify import Verified, session_checksums


class Repair:
    """Mends a store whose writer's lock the caller holds. What cannot be mended is left alone, with a note of why."""

    def __init__(self, store: Store, settings: Settings, found: Verified, progress: Progress) -> None:
        self._store, self._settings, self._progress = store, settings, progress
        self._workers = LocalPool(settings.worker_count)
        self._checksums, self._damaged = found.checksums, set(found.damaged)
        self._by_checksum: defaultdict[str, list[Path]] = defaultdict(list)
        for path in self._damaged & found.checksums.keys():
            self._by_checksum[found.checksums[path]].append(path)
        self._read_again: dict[str, Session] = {}
        """The sessions that this repair read again, by content hash, since their names may not be the manifest's."""
        self._captures_read: dict[str, Capture] = {}

    def run(self) -> None:
        store = self._store
        if self._checksums:  # There are none if a damaged record of the store's hides the lists of files.
            if store.latest_pointer in self._damaged and (last := last_published(store)):
                make_latest(store, last.name)
                self._damaged.remove(store.latest_pointer)
            self._offer({path: checksum for path, checksum in self._checksums.items() if path not in self._damaged})
            for session in filter(None, map(self._summary, self._damaged_sessions())):
                for image in session.sample_schema.images:
                    self._mend_image(session, image)
            self._read_recordings_again(versions(store))
            upgrade_sessions(store, self._workers, self._progress)
            for version in reversed(versions(store)):  # A base is mended before its appends.
                try:
                    if self._needs_another_form(version):
                        self._read_recordings_again([version])
                    self._mend_version(version)
                except PlaymillError as error:
                    self._progress.note(f"The version {version.folder.name} cannot be repaired. {error}")
            self._restore_present_form()
        for path in sorted(self._damaged):
            self._say_why_it_is_left(path)

    def _restore_present_form(self) -> None:
        """Reads once more each recording whose frames were given up for an old version's lossy form.

        The recording may leave the folder before the next build, and the frames that the settings want would be lost.
        """
        if self._captures_read:
            sessions = Sessions(self._inventory(), ReadSettings.of(self._settings))
            with start_reading(sessions, list(self._captures_read.values()), self._workers, self._progress) as finish:
                finish()

    def _inventory(self) -> Inventory:
        scanning = ScanSettings.of(self._settings).model_copy(update={"include": (), "exclude": ()})
        return take_inventory(self._store, scanning, self._settings.watch.settle_seconds)

    def _say_why_it_is_left(self, path: Path) -> None:
        if path.name == MANIFEST:
            self._progress.note(f"The version {path.parent.name} cannot be repaired without its manifest.")
        elif path.parent.parent == self._store.sessions:
            self._progress.note(f"{path} cannot be repaired: bring back its recording, or add that to exclude.")
        elif path.parent == self._store.splits:
            self._progress.note(f"{path} cannot be repaired: bring back a copy.")
        elif path in self._store.records:
            self._progress.note(f"{path} cannot be repaired: bring back a copy, or delete it to forget it.")

    def _offer(self, sound: Mapping[Path, str]) -> None:
        """Replaces each damaged file by a link to an equal sound one. `sound` maps such files to their checksums."""
        for source, checksum in sound.items():
            for path in self._damaged.intersection(self._by_checksum.pop(checksum, ())):
                self._store.link(source, path)
                self._damaged.remove(path)

    def _replace(self, path: Path, made: Path) -> None:
        self._offer({made: file_hash(made)})
        if path in self._damaged:
            self._progress.note(f"{path} cannot be repaired: it came out different when it was made again.")

    def _mend_image(self, session: Session, image: Stream) -> None:
        """Remakes an image's damaged frame files from a sound lossless one. If it has none, it links a version's."""
        held = frame_files(self._store.sessions / session.name, image, session.checksums)
        if not first_of(held, EXACT):
            self._take_back_published(session, image, held)
        for form, file in held.items():
            has_recorded_jpegs = form == LOSSLESS and image.name in session.from_jpeg  # Only the recording has those.
            if Path(file.path) in self._damaged and not has_recorded_jpegs:
                with suppress(PlaymillError), self._store.staging() as staged:
                    self._replace(Path(file.path), self._frames_in(form, session, image, staged))

    def _frames_in(self, form: Form, session: Session, image: Stream, staged: Path) -> Path:
        """Returns the path of the session's sound file in `form`, or of one made in `staged` from lossless frames."""
        folder = self._store.sessions / session.name
        held = frame_files(folder, image, session.checksums)
        sound = {each: file for each, file in held.items() if Path(file.path) not in self._damaged}
        if form in sound:
            return Path(sound[form].path)
        write_form(session, image, require_first_of(sound, EXACT, folder), form, staged / "made", lambda _: None)
        return staged / "made"

    def _take_back_published(self, session: Session, image: Stream, held: Collection[Form]) -> None:
        """Links an image's frame files from versions back into a session that has lost them.

        It takes sound files with no blanked frames: lossless ones from any version, and lossy ones from the current
        one.
        """
        folder, latest = self._store.sessions / session.name, self._store.latest()
        for version, manifest in versions(self._store):
            for file in manifest.frame_files:
                is_its_own = file.file == file_in_version(session.name, file.form, image.name)
                is_whole = not file.blank and version / file.file not in self._damaged
                if is_its_own and is_whole and file.form not in held and (file.form.is_exact or version == latest):
                    self._store.link(version / file.file, added_path(folder, image, file.form, file.xxh3_128))
        expected = session_checksums(folder, session)
        self._damaged -= {folder / name for name in session.checksums} - expected.keys()
        if first_of(frame_files(folder, image, session.checksums), EXACT):
            self._damaged.discard(folder / LOSSLESS.file_name(image.name))

    def _needs_another_form(self, version: Version) -> bool:
        """Tells whether a recording was read again for the sake of another version, in a form that this cannot use."""
        needs = self._needs_of(version) if self._is_damaged(version.folder) else []
        return any(each.content in self._read_again and not self._find_session(each, need) for each, need in needs)

    def _read_recordings_again(self, published: Iterable[Version]) -> None:
        """Reads again the recordings of damaged sessions, and of those that a damaged one of `published` lacks.

        A damaged session is deleted first, but only once its recording has been found.
        """
        store, names = self._store, self._damaged_sessions()
        damaged = [each for each in published if self._is_damaged(each.folder)]
        needs = [need for version in damaged for need in self._needs_of(version)]
        contents = {source.content for source, encoding in needs if not self._find_session(source, encoding)}
        if not (names or contents):
            return
        reading = ReadSettings.of(self._settings)
        if others := [encoding for _, encoding in needs if encoding and encoding.loss != reading.loss]:
            # Exact pixels give every form, except for the clips of a screen recording.
            video = next((each.video for each in others if each.video), None)
            storage = "video" if video else "compact" if reading.video else reading.storage
            reading = reading.model_copy(update={"storage": storage, "compact": CompactSettings(), "video": video})
        try:
            inventory = self._inventory()
        except PlaymillError as error:
            self._progress.note(str(error))
            return
        sessions, captures = Sessions(inventory, reading), []
        for capture, own_names in _recordings_of(sessions, names, contents):
            captures.append(capture)
            self._captures_read[capture.path] = capture
            for folder in (store.sessions / name for name in own_names & names):
                self._damaged = {path for path in self._damaged if path.parent != folder}
                if folder.exists():  # It goes only now that its recording is found, since it may be an only copy.
                    store.discard(folder)
        if captures:
            with start_reading(sessions, captures, self._workers, self._progress) as finish:
                sessions = finish()
        for session in (each for each in map(sessions.outcome, captures) if isinstance(each, Session)):
            self._read_again[session.content] = session
            self._offer(session_checksums(store.sessions / session.name, session))

    def _mend_version(self, version: Version) -> None:
        folder, manifest = version
        sources, images = _sources_by_id(manifest), {each.name: each for each in manifest.sample_schema.images}
        for file in (each for each in manifest.frame_files if folder / each.file in self._damaged):
            session = self._session(sources[file.id], manifest.shard_settings).joined_to(manifest.recorded_schema)
            with self._store.staging() as staged:
                if image := session.recorded_input(images[file.tensor]):
                    made = self._frames_in(file.form, session, image, staged)
                else:
                    write_black(images[file.tensor], file.form, made := staged / "made")
                if file.blank:
                    write_frame_file(made, staged, file, manifest.stored_schema, None, lambda _: None)
                self._replace(folder / file.file, staged / file.file if file.blank else made)
        made_from_the_plan = {each.file for each in manifest.files} - {each.file for each in manifest.frame_files}
        if files := {file for file in made_from_the_plan - {CHECKSUMS} if folder / file in self._damaged}:
            self._mend_tables_and_shards(version, files)
        if folder / CHECKSUMS in self._damaged:
            blocks = {each.xxh3_128: check_file(folder / each.file, each.xxh3_128) for each in manifest.data_files}
            with self._store.staging() as staged:
                with_block_checksums(staged, manifest, blocks)
                self._replace(folder / CHECKSUMS, staged / CHECKSUMS)

    def _mend_tables_and_shards(self, version: Version, files: set[str]) -> None:
        """Remakes the tables and shards named in `files`, from the version's own recordings, settings and splits."""
        store, manifest, threads = self._store, version.manifest, self._settings.worker_count
        schema, lacking = manifest.stored_schema, columns_lacking(manifest.format)
        chosen = recorded_recipe(manifest.recipe, schema, schema.inputs, RecipeSettings.of(self._settings))
        sessions = [
            self._session(source, encoding)
            .joined_to(manifest.recorded_schema)
            .model_copy(update={"action_lag": source.action_lag})
            for source, encoding in self._needs_of(version)
        ]
        selected = [Selected(each.path, each.day, own) for each, own in zip(manifest.sources, sessions, strict=True)]
        with store.staging() as staged:
            merged, findings = merge_again(staged, store, manifest, selected, self._workers, self._progress, threads)
            sharding, publishing = manifest.shard_settings, manifest.publish_settings
            plan = Plan(store, merged, chosen, sharding, publishing, None, sessions)
            own = self._own_columns(plan, manifest) if any(each.endswith(".parquet") for each in files) else {}

            def mend_tables(plan: Plan, tables: Collection[str]) -> None:
                for file in write_tables(staged, plan, findings, own, threads, self._progress, lacking, tables):
                    self._replace(version.folder / file, staged / file)

            mend_tables(plan, files & {FINDINGS, EPISODES})  # These two do not need the samples' order.
            if files := files - {FINDINGS, EPISODES}:
                mend_tables(plan := replace(plan, base=self._ordered_like(version)), files)
                if shards := [shard for shard in plan.shards if shard.file in files]:
                    device = DeviceSettings.of(self._settings)
                    for written in write_planned_shards(plan, shards, self._workers, device, self._progress):
                        self._replace(version.folder / written.shard.file, written.location)
                    store.discard(store.unpublished_shards)

    def _own_columns(self, plan: Plan, manifest: Manifest) -> dict[str, ColumnValues]:
        """Makes a version's columns again, as today's settings define them. The checksums will tell if those differ."""
        names = {each.name for each in manifest.columns}
        settings = ColumnSettings(
            columns={name: each for name, each in self._settings.columns.items() if name in names or not each}
        )
        maker = replace(plan, columns=define_columns(settings)).column_maker(self._settings.limits)
        return {name: maker.make(name, self._workers, self._progress) for name in maker.names}

    def _ordered_like(self, version: Version) -> Version | None:
        """Returns a version whose sound label tables give the order of an appended version: itself, or its base.

        Returns None for a full build, whose order follows from the seed. Raises if no such tables are left.
        """
        manifest = version.manifest
        if manifest.version == manifest.content:  # A full build's order follows from the seed.
            return None
        published = versions(self._store)
        bases = [
            each for each in published if content_name(manifest.content, each.manifest.version) == manifest.version
        ]
        for each in (version, *bases):
            if not any(each.folder / split.labels.file in self._damaged for split in each.manifest.splits.values()):
                return each
        raise PlaymillError("Its order was only in its label tables, since the version it was appended to has gone.")

    def _needs_of(self, version: Version) -> list[tuple[SourceRecording, Encoding | None]]:
        """Pairs each of a version's recordings with the encoding of the frames that the repair needs, or else None."""
        folder, manifest = version
        sources, encoding = _sources_by_id(manifest), manifest.shard_settings
        hit = {sources[each.id].session for each in manifest.frame_files if folder / each.file in self._damaged}
        needs_all = not manifest.frame_files and any(
            folder / each.file in self._damaged for each in manifest.all_shards
        )
        return [(source, encoding if needs_all or source.session in hit else None) for source in manifest.sources]

    def _session(self, source: SourceRecording, encoding: Encoding | None) -> Session:
        if not (session := self._find_session(source, encoding)):
            raise PlaymillError(
                f"It needs {source.path} as it then was: bring it back, with the settings that read it."
            )
        return session

    def _find_session(self, source: SourceRecording, encoding: Encoding | None) -> Session | None:
        """Returns a sound session of a version's recording, which can give frames in any given `encoding`, or None."""
        own = None if self._is_damaged(self._store.sessions / source.session) else self._summary(source.session)
        session = own or self._read_again.get(source.content)
        if not session or max(chain([0], *source.episodes.values())) >= session.episodes:
            return None
        return session if not encoding or session.can_give(self._store.sessions / session.name, encoding) else None

    def _summary(self, name: str) -> Session | None:
        with suppress(PlaymillError):
            return found if isinstance(found := find_session(self._store, name), Session) else None
        return None

    def _damaged_sessions(self) -> set[str]:
        return {path.parent.name for path in self._damaged if path.parent.parent == self._store.sessions}

    def _is_damaged(self, folder: Path) -> bool:
        return any(path.is_relative_to(folder) for path in self._damaged)


def _sources_by_id(manifest: Manifest) -> dict[int, SourceRecording]:
    ids = session_ids(source.session for source in manifest.sources).tolist()
    return dict(zip(ids, manifest.sources, strict=True))


def _recordings_of(sessions: Sessions, names: set[str], contents: set[str]) -> Iterator[tuple[Capture, set[str]]]:
    """Yields the recordings whose session name is in `names`, or whose content hash is in `contents`.

    Each comes with the names that its session may have. Candidates are hashed afresh.
    """

    def is_wanted(fingerprint: Fingerprint) -> bool:
        return fingerprint.content in contents or not names.isdisjoint(sessions.names.to_look_for(fingerprint))

    for capture in (each for each in sessions.inventory.captures if not each.unreachable):
        if (known := sessions.inventory.fingerprint(capture)) is None or is_wanted(known):
            # It is hashed anew, since a recording can rot too, and its size and date would not show that.
            with suppress(OSError, MissingPackageError):
                if is_wanted(fingerprint := identify(Source(capture.files, sessions.settings))):
                    yield capture, set(sessions.names.to_look_for(fingerprint))
