"""Makes a version's shards and tables again, from its manifest and its sessions."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from playmill.dataset.manifest import Manifest, Version, versions
from playmill.dataset.plan import Plan
from playmill.dataset.publish import write_findings, write_labels
from playmill.dataset.shards import write_shards
from playmill.errors import PlaymillError
from playmill.merge.merged_set import merge_again
from playmill.merge.summary import MergeSummary
from playmill.progress import Progress
from playmill.recipes.choose import function_of
from playmill.records import content_name
from playmill.sessions.session import Session
from playmill.settings import Settings
from playmill.store import Store
from playmill.workers import LocalPool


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
