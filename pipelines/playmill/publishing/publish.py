"""Puts a version together from its shards, frames and tables, and makes it the current one."""

import datetime
from collections import defaultdict
from pathlib import Path

from playmill.merge.findings import Findings
from playmill.merge.ledger import commit_ledger
from playmill.model.errors import MismatchError
from playmill.model.names import SPLITS, TASK
from playmill.publishing.plan import Plan
from playmill.publishing.shards import ShardSet
from playmill.publishing.tables import EPISODES, FINDINGS, LABELS, TIMELINE, OwnColumns, write_tables
from playmill.publishing.version_frames import place_frames
from playmill.recipes.bins import binned_schema
from playmill.runtime.progress import Progress
from playmill.storage.files import link_or_copy, put_in_place
from playmill.versions.checksums import with_block_checksums
from playmill.versions.manifest import (
    CARD,
    FORMAT,
    MANIFEST,
    Manifest,
    Split,
    is_whole,
    make_latest,
    write_manifest,
)
from playmill.versions.verify import mismatches

_CARD = """\
---
tags: [imitation-learning, playmill]
configs:
- config_name: default
  data_files:
{data_files}
---

# Gameplay dataset {version}

Made by playmill from {recordings:,} recordings: {samples} samples.

| Tensor | One sample | Type |
| --- | --- | --- |
{tensors}

`playmill.open_dataset(folder, split)` reads the samples. `datasets.load_dataset(folder)` reads the label tables,
whose `shard` and `row` say where each sample is. {storage}

`episodes.parquet` lists the episodes, and `timeline/` has their steps in order.
`manifest.json` has the settings, the recipe, the sources and the checksums, with finer ones in `checksums.bin`.
"""
_NORMALIZED = "The shards are safetensors files."
_RAW = "The shards hold frame numbers, which playmill turns into normalised frames as it reads."


def publish_version(
    plan: Plan, findings: Findings, shards: ShardSet, columns: OwnColumns, threads: int, progress: Progress
) -> Path:
    """Publishes the plan's version unless it is there already, makes it the current one, and returns its folder.

    It also commits the episodes' splits to the ledger. Raises `MismatchError` if shards and label tables disagree.
    """
    store, version = plan.store, plan.store.datasets / plan.version
    if is_whole(version) and not shards.written:
        _require_match(version)
    else:
        with store.staging() as staged:
            _assemble(staged, plan, findings, shards, columns, threads, progress)
            _require_match(staged)
            if version.exists():
                _mend(version, staged)
            else:
                put_in_place(staged, version)
    commit_ledger(store, plan.merged.ledger_changes)
    make_latest(store, plan.version)
    return version


def _require_match(version: Path) -> None:
    if found := mismatches(version):
        raise MismatchError(found)


def _mend(version: Path, staged: Path) -> None:
    """Moves each staged file into an incomplete version, the manifest last. A user's files in that folder stay."""
    for file in sorted((path for path in staged.rglob("*") if path.is_file()), key=lambda path: path.name == MANIFEST):
        put_in_place(file, version / file.relative_to(staged))


def _assemble(
    folder: Path,
    plan: Plan,
    findings: Findings,
    shards: ShardSet,
    columns: OwnColumns,
    threads: int,
    progress: Progress,
) -> None:
    placed = defaultdict(list)
    for file, planned in zip(shards.files, plan.shards, strict=True):
        (folder / file.shard.file).parent.mkdir(exist_ok=True)
        link_or_copy(file.location, folder / file.shard.file)
        placed[planned.split, planned.of_last_observations].append(file.shard)
    frames = place_frames(folder, plan, shards, threads, progress) if plan.links_frames else []
    summary, tables = plan.merged.summary, write_tables(folder, plan, findings, columns, threads, progress)
    splits = {
        name: Split(
            samples=summary.samples[name],
            classes=summary.classes.get(name, {}),
            copycat=summary.copycat.get(name),
            labels=tables[LABELS.format(name)],
            shards=placed[name, False],
            timeline=tables[TIMELINE.format(name)],
            last_observations=placed[name, True],
        )
        for name in SPLITS
    }
    # `recipe` stands for keeps_rows_without_class, which is no setting of the user's.
    settings = summary.settings.model_dump(mode="json", exclude={"keeps_rows_without_class"})
    settings |= plan.settings.model_dump(mode="json") | plan.publish_settings.model_dump()
    record = plan.chosen.record
    settings |= {"recipe": record.name, "action_scale": record.action_scale or "none"}
    settings |= record.model_dump(mode="json", include={"action_bins"})
    schema = binned_schema(summary.sample_schema, record.bins, plan.merged.samples)
    manifest = Manifest(
        format=FORMAT,
        version=plan.version,
        content=plan.content,
        created=datetime.datetime.now(datetime.UTC),
        settings=settings,
        recipe=record,
        sample_schema=schema,
        schema_before_bins=summary.sample_schema if record.bins else None,
        controls=schema.controls,
        members=summary.members,
        tensors=plan.tensors,
        stored_tensors=plan.stored_tensors,
        frame_files=[file for file, _ in frames],
        sources=summary.sources,
        dropped=summary.dropped,
        columns=[each.described for name, each in columns.items() if name != TASK],
        edits=summary.edits,
        splits=splits,
        findings=tables[FINDINGS],
        episodes=tables[EPISODES],
    )
    blocks = {file.xxh3_128: own for file, own in frames}
    blocks |= {each.shard.xxh3_128: each.block_checksums for each in shards.files}
    manifest = with_block_checksums(folder, manifest, blocks)
    write_manifest(folder, manifest)
    (folder / CARD).write_bytes(_dataset_card(manifest).encode())


def _dataset_card(manifest: Manifest) -> str:
    filled = {name: split for name, split in manifest.splits.items() if split.samples}
    loss = manifest.shard_settings.loss
    linked = _RAW + (f" They are not the recorded pixels, but were kept with {loss}." if loss else "")
    return _CARD.format(
        data_files="\n".join(f"  - split: {name}\n    path: {split.labels.file}" for name, split in filled.items()),
        version=manifest.version,
        recordings=len(manifest.sources),
        samples=", ".join(f"{split.samples:,} {name}" for name, split in filled.items()),
        tensors="\n".join(f"| `{each.name}` | {list(each.shape)} | {each.dtype} |" for each in manifest.tensors),
        storage=linked if manifest.frame_files else _NORMALIZED,
    )
