"""Mends damaged files. A file is replaced only by one with the right checksum."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from playmill.build.plan import Plan
from playmill.build.publish import write_findings, write_labels
from playmill.build.shards import write_shards
from playmill.captures.catalog import Catalog
from playmill.captures.scan import Capture, scan
from playmill.config.settings import Settings
from playmill.formats.reader import Source
from playmill.formats.registry import wanted_names
from playmill.merge.merged_set import merge_again
from playmill.merge.summary import MergeSummary, SourceRecording
from playmill.model.errors import PlaymillError
from playmill.model.records import content_name
from playmill.model.schema import FRAMES
from playmill.recipes.choose import function_of
from playmill.runtime.progress import Progress
from playmill.runtime.threads import run_tasks
from playmill.runtime.workers import LocalPool
from playmill.sessions.ingest import guarded_ingest
from playmill.sessions.reading import identify
from playmill.sessions.session import Session, find_session, session_name
from playmill.sessions.sink import observations_file
from playmill.storage.store import Store, file_hash, link_or_copy, put_in_place
from playmill.versions.manifest import MANIFEST, Manifest, Version, versions
from playmill.versions.verify import Verified


class Repair:
    """Needs the store's writer lock. What cannot be mended is left as it is, with a note of why."""

    def __init__(self, store: Store, settings: Settings, found: Verified, progress: Progress) -> None:
        self._store, self._settings, self._progress = store, settings, progress
        self._checksums, self._damaged = found.checksums, set(found.damaged)
        self._sound = {checksum: path for path, checksum in found.checksums.items() if path not in self._damaged}

    def run(self) -> None:
        self._copy_from_twins()
        self._mend_sessions()
        for folder, manifest in reversed(versions(self._store).items()):  # A base is mended before its appends.
            try:
                self._mend_version(Version(folder, manifest))
            except PlaymillError as error:
                self._progress.note(f"The version {folder.name} cannot be repaired. {error}")
        for path in sorted(self._damaged):
            if path.name == MANIFEST:
                self._progress.note(f"The version {path.parent.name} cannot be repaired without its manifest.")
            elif path.parent.parent == self._store.sessions:
                self._progress.note(f"{path} cannot be repaired: bring back the recording that it was read from.")

    def _copy_from_twins(self) -> None:
        """This needs no recording, and what was linked before is linked again."""
        for path in sorted(self._damaged):
            if twin := self._sound.get(self._checksums.get(path, "")):
                self._replace(path, twin)

    def _mend_sessions(self) -> None:
        store = self._store
        names = {path.parent.name for path in self._damaged if path.parent.parent == store.sessions}
        for folder, manifest in versions(store).items():
            if self._is_damaged(folder):
                names |= {each.session for each in manifest.sources if not (store.sessions / each.session).exists()}
        made = {store.sessions / name for name in read_again(store, self._settings, names, self._progress)}
        self._damaged = {path for path in self._damaged if path.parent not in made}
        self._sound |= {file_hash(path): path for each in made if (path := observations_file(each, FRAMES)).exists()}

    def _mend_version(self, version: Version) -> None:
        self._copy_from_twins()
        if not self._is_damaged(version.folder):
            return
        sessions = list(map(self._session, version.manifest.sources))
        for path, made in remake(self._store, self._settings, version, sessions, self._damaged, self._progress):
            self._replace(path, made)
        shutil.rmtree(self._store.unpublished_shards, ignore_errors=True)

    def _session(self, source: SourceRecording) -> Session:
        damaged = self._is_damaged(self._store.sessions / source.session)
        session = None if damaged else find_session(self._store, source.session)
        if not isinstance(session, Session):
            raise PlaymillError(
                f"It needs {source.path} as it then was: bring it back, with the settings that read it."
            )
        return session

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


def remake(
    store: Store,
    current: Settings,
    version: Version,
    sessions: list[Session],
    damaged: Collection[Path],
    progress: Progress,
) -> Iterator[tuple[Path, Path]]:
    """Each damaged file of the version, and where its new bytes are until the next is asked for."""
    manifest = version.manifest
    files = {each.file for each in manifest.files if version.folder / each.file in damaged}
    settings = _settings_of(manifest, current)
    with store.staging() as folder:
        merged = merge_again(store, _summary_of(manifest), sessions, settings, folder)
        plan = Plan(store, merged, settings, manifest.recipe, None, progress)
        if manifest.findings.file in files:
            yield version.folder / manifest.findings.file, folder / write_findings(folder, plan).file
        plan = replace(plan, base=_ordered_like(store, version, damaged))
        if splits := [name for name, split in manifest.splits.items() if split.labels.file in files]:
            for labels in write_labels(folder, plan, splits).values():
                yield version.folder / labels.file, folder / labels.file
        if shards := [shard for shard in plan.shards if shard.file in files]:
            for written in write_shards(plan, shards, LocalPool(settings.worker_count)):
                yield version.folder / written.shard.file, written.location


def _ordered_like(store: Store, version: Version, damaged: Collection[Path]) -> Version | None:
    """A full version's order follows from the seed. An appended one's is in its label tables, or its base's."""
    manifest = version.manifest
    if manifest.version == manifest.content:
        return None
    bases = [
        Version(folder, each)
        for folder, each in versions(store).items()
        if content_name(manifest.content, each.version) == manifest.version
    ]
    for each in (version, *bases):
        if not any(each.folder / split.labels.file in damaged for split in each.manifest.splits.values()):
            return each
    raise PlaymillError("Its order was only in its label tables, since the version it was appended to has gone.")


def _settings_of(manifest: Manifest, current: Settings) -> Settings:
    chosen = function_of(manifest.recipe, current) or manifest.recipe.own or manifest.recipe.name
    machine = {name: getattr(current, name) for name in ("device", "gpu_memory_mb", "workers")}
    return Settings.model_validate(manifest.settings | machine | {"recipe": chosen})


def _summary_of(manifest: Manifest) -> MergeSummary:
    return MergeSummary(
        name=manifest.version,
        sample_schema=manifest.sample_schema,
        sources=manifest.sources,
        samples=manifest.samples,
        classes={name: split.classes for name, split in manifest.splits.items() if split.classes},
        dropped=manifest.dropped,
        warnings=[],
    )


def read_again(store: Store, settings: Settings, names: Collection[str], progress: Progress) -> set[str]:
    """Returns those that were made. The others are not touched, since each may be an only copy."""
    try:
        captures = _captures_of(store, settings, names) if names else {}
    except PlaymillError as error:
        progress.note(str(error))
        return set()
    if not captures:
        return set()
    for name in captures:
        if (store.sessions / name).exists():
            store.discard(store.sessions / name)
    with progress.task("Reading recordings", sum(each.stamp.size for each in captures.values())) as advance:
        task = partial(guarded_ingest, store, settings)
        run_tasks(task, list(captures.values()), settings.worker_count, advance)
    return {name for name in captures if (store.sessions / name).exists()}


def _captures_of(store: Store, settings: Settings, names: Collection[str]) -> dict[str, Capture]:
    catalog, found = Catalog(store, scan(settings, wanted_names())), {}
    for capture in catalog.captures:
        source = Source(capture.location, settings, capture.files)
        known = catalog.fingerprint(capture)
        if known is None or session_name(known, settings) in names:
            with suppress(OSError):  # Hashed anew: a recording can rot too, and its stamp would not show it.
                found[session_name(identify(source), settings)] = capture
    return {name: capture for name, capture in found.items() if name in names}
