"""Puts a version together, and makes it the current one."""

import datetime
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from playmill.build.labels import label_pieces
from playmill.build.plan import Plan
from playmill.build.shards import ShardSet
from playmill.merge.merged_set import SESSION_ID
from playmill.merge.splits import SPLITS
from playmill.model.errors import DamagedVersionError, PlaymillError
from playmill.model.schema import FRAMES
from playmill.quality.finding import Finding
from playmill.runtime.progress import Advance
from playmill.runtime.threads import run_tasks
from playmill.sessions.session import Session, find_session
from playmill.sessions.sink import observations_file
from playmill.storage.store import Store, file_hash, link_or_copy, put_in_place
from playmill.tables.columns import write_in_pieces
from playmill.versions.consistency import mismatches
from playmill.versions.manifest import MANIFEST, FrameFile, Manifest, Split, StoredFile, read_manifest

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

`manifest.json` has the settings, the recipe, the sources and the checksums.
"""
_NORMALIZED = "The shards are safetensors files."
_RAW = "The shards hold frame numbers, which playmill turns into normalised frames as it reads."
FINDINGS = "findings.parquet"


def is_whole(version: Path) -> bool:
    """Whether every file is there at its right size, which is all that can be seen without reading them."""
    try:
        files = read_manifest(version).files
    except DamagedVersionError:
        return False
    return all((version / each.file).exists() and (version / each.file).stat().st_size == each.bytes for each in files)


def publish_version(store: Store, plan: Plan, shards: ShardSet) -> Path:
    version = store.datasets / plan.version
    if not is_whole(version):
        with store.staging() as staged:
            _assemble(staged, plan, shards)
            if found := mismatches(staged):
                raise PlaymillError(f"Nothing was published ({found[0]}): run `playmill verify --repair`.")
            if version.exists():
                _mend(version, staged)
            else:
                put_in_place(staged, version)
    store.write_text(store.latest_pointer, f"{plan.version}\n")
    return version


def _mend(version: Path, staged: Path) -> None:
    """File by file, since the folder may hold a user's files too. The manifest goes last."""
    for file in sorted((path for path in staged.rglob("*") if path.is_file()), key=lambda path: path.name == MANIFEST):
        put_in_place(file, version / file.relative_to(staged))


def _assemble(folder: Path, plan: Plan, shards: ShardSet) -> None:
    (folder / "shards").mkdir()
    for file in shards.files:
        link_or_copy(file.location, folder / file.shard.file)
    summary, labels = plan.merged.summary, write_labels(folder, plan)
    splits = {
        name: Split(
            samples=summary.samples[name],
            classes=summary.classes.get(name, {}),
            copycat=summary.copycat.get(name),
            labels=labels[name],
            shards=[shard for shard, planned in zip(shards.shards, plan.shards, strict=True) if planned.split == name],
        )
        for name in SPLITS
    }
    manifest = Manifest(
        version=plan.version,
        content=plan.content,
        created=datetime.datetime.now(datetime.UTC),
        settings=plan.recorded_settings,
        recipe=plan.recipe.record,
        sample_schema=summary.sample_schema,
        tensors=plan.tensors,
        stored_tensors=plan.stored_tensors,
        frame_files=_link_frames(folder, plan) if plan.links_frames else [],
        sources=summary.sources,
        dropped=summary.dropped,
        splits=splits,
        findings=write_findings(folder, plan),
    )
    (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=1, by_alias=True).encode())
    (folder / "README.md").write_bytes(dataset_card(manifest).encode())


def _link_frames(folder: Path, plan: Plan) -> list[FrameFile]:
    (folder / "frames").mkdir()
    files = []
    for source, number in zip(plan.merged.summary.sources, plan.merged.sources[SESSION_ID].tolist(), strict=True):
        session, file = find_session(plan.store, source.session), f"frames/{source.session}.bin"
        assert isinstance(session, Session)
        stored = observations_file(plan.store.sessions / source.session, FRAMES)
        link_or_copy(stored, folder / file)
        size = (folder / file).stat().st_size
        files.append(FrameFile(file=file, bytes=size, xxh3_128=session.checksums[stored.name], id=number))
    return files


def write_labels(folder: Path, plan: Plan, splits: Sequence[str] = SPLITS) -> dict[str, StoredFile]:
    def write(split: str, advance: Advance) -> StoredFile:
        return _write_table(folder, f"labels/{split}.parquet", label_pieces(plan, split, advance))

    (folder / "labels").mkdir()
    with plan.progress.task(
        "Writing labels", sum(len(each) for each in plan.shards if each.split in splits)
    ) as advance:
        return dict(zip(splits, run_tasks(write, splits, plan.settings.worker_count, advance), strict=True))


def write_findings(folder: Path, plan: Plan) -> StoredFile:
    return _write_table(folder, FINDINGS, [findings_table(plan.merged.summary.findings)])


def _write_table(folder: Path, file: str, pieces: Iterable[pa.Table]) -> StoredFile:
    write_in_pieces(pieces, folder / file)
    return StoredFile(file=file, bytes=(folder / file).stat().st_size, xxh3_128=file_hash(folder / file))


def dataset_card(manifest: Manifest) -> str:
    filled = {name: split for name, split in manifest.splits.items() if split.samples}
    return _CARD.format(
        data_files="\n".join(f"  - split: {name}\n    path: {split.labels.file}" for name, split in filled.items()),
        version=manifest.version,
        recordings=len(manifest.sources),
        samples=", ".join(f"{split.samples:,} {name}" for name, split in filled.items()),
        tensors="\n".join(f"| `{each.name}` | {list(each.shape)} | {each.dtype} |" for each in manifest.tensors),
        storage=_RAW if manifest.frame_files else _NORMALIZED,
    )


def findings_table(findings: Sequence[Finding]) -> pa.Table:
    types = {
        name: pa.int64() if field.annotation is int else pa.string() for name, field in Finding.model_fields.items()
    }
    return pa.Table.from_pylist([finding.model_dump() for finding in findings], pa.schema(types))
