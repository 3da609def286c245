"""Makes damaged files again from the recordings. A file is replaced only by one with the right checksum."""

import shutil
from dataclasses import replace
from pathlib import Path

from playmill.dataset.manifest import Manifest, Version, versions
from playmill.dataset.plan import Plan
from playmill.dataset.publish import write_findings, write_labels
from playmill.dataset.shards import write_shards
from playmill.errors import PlaymillError, sentence
from playmill.merge.merged_set import merge_again
from playmill.merge.summary import MergeSummary
from playmill.pipeline import Pipeline
from playmill.progress import Progress
from playmill.recipes.choose import function_of
from playmill.schema import FRAMES
from playmill.sessions.archive import Archive
from playmill.sessions.session import Session, find_session
from playmill.sessions.sink import observations_file
from playmill.settings import Settings
from playmill.store import Store, file_hash, link_or_copy, publish


def repair(pipeline: Pipeline, damaged: list[Path], progress: Progress) -> None:
    """What cannot be mended is left as it is, with a note of why."""
    store = pipeline.store
    _read_again(pipeline, {path.parent for path in damaged if path.parent.parent == store.sessions})
    left = {path.parent.name for path in damaged if path.parent.parent == store.sessions} - _present(pipeline)
    for folder, manifest in versions(store).items():
        files = {path.relative_to(folder).as_posix() for path in damaged if path.is_relative_to(folder)}
        try:
            if files:
                _repair_version(pipeline, Version(folder, manifest), files, left, progress)
        except PlaymillError as error:
            progress.note(f"{folder.name} cannot be repaired. {sentence(error)}")
    shutil.rmtree(store.unpublished_shards, ignore_errors=True)


def _present(pipeline: Pipeline) -> set[str]:
    return pipeline.intake.sessions_of_present_files()


def _read_again(pipeline: Pipeline, sessions: set[Path]) -> None:
    """A session that `keep_missing` holds is the only copy, so it stays unless its file is back."""
    pipeline.intake.read(pipeline.intake.catalog.captures, "Reading recordings")
    only_copies = {each.session for each in Archive.load(pipeline.store).by_content.values()} - _present(pipeline)
    for folder in sessions:
        if folder.name not in only_copies:
            pipeline.store.discard(folder)
    pipeline.intake.read(pipeline.intake.catalog.captures, "Reading recordings again")


def _repair_version(pipeline: Pipeline, version: Version, files: set[str], bad: set[str], progress: Progress) -> None:
    store, manifest = pipeline.store, version.manifest
    for source in manifest.sources:
        if (file := f"frames/{source.session}.bin") in files:
            _session(store, source.session, source.path, bad)
            _replace(store, version, file, observations_file(store.sessions / source.session, FRAMES))
            files.remove(file)
    if not files:
        return
    sessions = [_session(store, source.session, source.path, bad) for source in manifest.sources]
    settings = _settings_of(manifest, pipeline.settings)
    with store.staging() as folder:
        merged = merge_again(store, _summary_of(manifest), sessions, settings, folder)
        plan = Plan(store, merged, settings, manifest.recipe, version, progress)
        if any(split.labels.file in files for split in manifest.splits.values()):
            # The tables give an appended version's order. A full one's follows from the seed.
            plan = replace(plan, base=None)
        for written in write_shards(plan, [shard for shard in plan.shards if shard.file in files]):
            _replace(store, version, written.shard.file, written.location)
        if manifest.findings.file in files:
            _replace(store, version, manifest.findings.file, folder / write_findings(folder, plan).file)
        (folder / "labels").mkdir()
        for name, split in manifest.splits.items():
            if split.labels.file in files:
                _replace(store, version, split.labels.file, folder / write_labels(folder, plan, name).file)


def _session(store: Store, name: str, path: str, bad: set[str]) -> Session:
    session = None if name in bad else find_session(store, name)
    if not isinstance(session, Session):
        raise PlaymillError(f"It needs {path} as it then was: bring that back, with the settings that read it.")
    return session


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


def _replace(store: Store, version: Version, file: str, made: Path) -> None:
    (wanted,) = (each for each in version.manifest.files if each.file == file)
    if file_hash(made) != wanted.xxh3_128:
        raise PlaymillError(f"{file} came out different when it was made again: build a new version.")
    with store.staging() as folder:
        link_or_copy(made, folder / made.name)
        publish(folder / made.name, version.folder / file)
