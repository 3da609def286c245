"""Builds the metadata that Dagster's UI shows for each asset.

File names go into tables, where they are shown as plain text and not as Markdown.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow.parquet as pq
from rich.filesize import decimal

from playmill.captures.scan import Capture
from playmill.config.settings import Settings, UiSettings
from playmill.merge.findings import Findings
from playmill.merge.merged_set import MergedSet
from playmill.model.own_columns import TEXT, OwnColumn
from playmill.publishing.plan import Plan
from playmill.publishing.shards import ShardSet
from playmill.publishing.tables import COLUMNS, Column
from playmill.quality.finding import Finding
from playmill.review.address import review_url
from playmill.review.drawing import Picture, data_url
from playmill.runtime.workers import Workers
from playmill.sessions.selection import Selection, Verdict
from playmill.versions.manifest import device_of, read_manifest
from playmill_assets import graph

Metadata = dict[str, Any]

_MOST_ROWS = 200


def of_inventory(captures: Sequence[Capture]) -> Metadata:
    files = [{"path": capture.path, "size": decimal(capture.stamp.size)} for capture in captures]
    return {
        "recordings": len(captures),
        "bytes": sum(capture.stamp.size for capture in captures),
        "files": _table(files),
    }


def of_sessions(verdicts: Sequence[Verdict], read: Mapping[Capture, float]) -> Metadata:
    seconds = {capture.path: taken for capture, taken in read.items()}
    timed = [verdict for verdict in verdicts if verdict.path in seconds]  # Other days may have been read too.
    rate = sum(verdict.samples for verdict in timed) / (sum(seconds[verdict.path] for verdict in timed) or 1)
    return {
        "samples": sum(verdict.samples for verdict in verdicts),
        **_status_counts(verdicts),
        "verdicts": verdict_table(verdicts),
        "files read by this run": len(read),
        "bytes read by this run": sum(capture.stamp.size for capture in read),
        **({"samples a second, each worker": round(rate)} if rate else {}),
    }


def of_merged_set(merged: MergedSet, findings: Findings, selection: Selection, ui: UiSettings) -> Metadata:
    summary = merged.summary
    return {
        "dagster/row_count": sum(summary.samples.values()),
        **{f"{split} samples": count for split, count in summary.samples.items()},
        **({"class shares": _class_shares(summary.classes)} if summary.classes else {}),
        **{f"copycat accuracy, {split}": round(share, 3) for split, share in summary.copycat.items() if share},
        "findings": len(findings.open),
        "edits": len(summary.edits),
        **review_link(ui, "episodes"),
        "schema": str(summary.sample_schema),
        **_status_counts(selection.verdicts),
        "verdicts": verdict_table(selection.verdicts),
        **{f"dropped: {cause.replace('_', ' ')}": count for cause, count in summary.dropped.items()},
    }


def of_shards(shards: ShardSet, plan: Plan) -> Metadata:
    tensors = [dg.TableColumn(each.name, f"{each.dtype}{list(each.shape)}") for each in plan.tensors]
    return {
        "device": device_of(shards.written or shards.shards),
        "recipe": plan.chosen.record.name or "none",
        "shards": len(shards.files),
        "shards written": len(shards.written),
        "bytes": sum(shard.bytes for shard in shards.shards),
        **_rate(sum(shard.samples for shard in shards.written), shards.seconds),
        "dagster/column_schema": dg.TableSchema(tensors),
    }


def of_column(column: OwnColumn) -> Metadata:
    kind = "text" if column.dtype == TEXT else f"{column.dtype}{list(column.shape) or ''}"
    return {"source": column.source, "dagster/column_schema": dg.TableSchema([dg.TableColumn(column.name, kind)])}


def of_version(folder: Path, settings: Settings) -> Metadata:
    manifest, ui = read_manifest(folder), settings.ui
    known = dict(COLUMNS)
    for own in manifest.columns:
        asset = graph.column_asset(own.name) if settings.columns.get(own.name) else graph.MERGED
        known[own.name] = Column(f"A column of your own, from {own.source}.", asset, (own.name,))
    fields = pq.read_schema(folder / manifest.splits["train"].labels.file)
    columns = [dg.TableColumn(each.name, str(each.type), known[each.name].meaning) for each in fields]
    lineage = {
        name: [dg.TableColumnDep(dg.AssetKey(known[name].stage), each) for each in known[name].made_from]
        for name in fields.names
    }
    return {
        "dataset": dg.MetadataValue.path(folder),
        **review_link(ui, "dataset"),
        "size": decimal(manifest.bytes),
        "bytes": manifest.bytes,
        "device": device_of(manifest.shards),
        "dagster/row_count": sum(manifest.samples.values()),
        **{f"{split} samples": count for split, count in manifest.samples.items()},
        "settings": dg.MetadataValue.json(manifest.settings),
        "dagster/column_schema": dg.TableSchema(columns),
        "dagster/column_lineage": dg.TableColumnLineage(lineage),
    }


def review_link(ui: UiSettings, tab: str) -> Metadata:
    return {"review page": dg.MetadataValue.url(f"{ui.review_url or review_url()}#{tab}")}


def of_workers(workers: Workers) -> Metadata:
    return {"Dask dashboard": dg.MetadataValue.url(workers.dashboard)} if workers.dashboard else {}


def verdict_table(verdicts: Sequence[Verdict]) -> dg.TableMetadataValue:
    problems_first = sorted(verdicts, key=lambda each: (each.status != "rejected", each.status == "valid"))
    return _table(
        [
            {
                "recording": verdict.path,
                "status": verdict.status,
                "samples": verdict.samples,
                "why": verdict.reason or " ".join(map(str, verdict.warnings)),
            }
            for verdict in problems_first
        ]
    )


def findings_table(findings: Sequence[Finding]) -> dg.TableMetadataValue:
    return _table([{"recording": each.recording, "kind": each.kind, "finding": str(each)} for each in findings])


def _status_counts(verdicts: Sequence[Verdict]) -> Metadata:
    counts = {"valid": 0, "rejected": 0} | Counter[str](verdict.status for verdict in verdicts)
    return {f"{status} recordings": count for status, count in counts.items()}


def _class_shares(classes: Mapping[str, Mapping[str, int]]) -> dg.TableMetadataValue:
    totals = {split: sum(counts.values()) for split, counts in classes.items()}
    return _table(
        [
            {"class": name} | {split: f"{classes[split][name] / total:.1%}" for split, total in totals.items() if total}
            for name in classes["train"]
        ]
    )


def _rate(samples: int, seconds: float) -> Metadata:
    return {"samples a second": round(samples / seconds)} if samples else {}


def _table(rows: Sequence[Mapping[str, Any]]) -> dg.TableMetadataValue:
    shown = list(rows[:_MOST_ROWS])
    names = list(shown[0]) if shown else []
    if len(rows) > _MOST_ROWS:
        shown.append(dict.fromkeys(names) | {names[0]: f"… and {len(rows) - _MOST_ROWS} more"})
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(row)) for row in shown], dg.TableSchema([dg.TableColumn(name) for name in names])
    )


def picture(name: str, draw: Callable[[], Picture | None], kind: str = "jpeg") -> Metadata:
    """Returns the picture that `draw` makes as metadata, or a note if drawing fails, so that the step does not fail."""
    try:
        drawn = draw()
    except (OSError, ValueError, IndexError) as error:
        return {name: f"It could not be drawn ({error}). `playmill verify` checks the store."}
    return {name: dg.MetadataValue.md(f"![{name}]({data_url(drawn, kind)})")} if drawn else {}
