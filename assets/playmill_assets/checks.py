"""The checks. Those on a build run inside their asset, so that no selection can leave them out."""

from collections.abc import Sequence

import dagster as dg

from playmill.merge.merged_set import overlaps
from playmill.model.errors import counted
from playmill_assets import metadata
from playmill_assets.failures import explained
from playmill_assets.lineage import SHARDS_CHECK, VALIDATED
from playmill_assets.state import OpenRun, RunState

SPLITS_ARE_DISJOINT = dg.AssetCheckSpec(
    "splits_are_disjoint",
    asset="merged_set",
    blocking=True,
    description="Looks for a sample, an episode or a frame that is in two splits. One stops the build.",
)
RECORDINGS_LOOK_RIGHT = dg.AssetCheckSpec(
    "recordings_look_right",
    asset="merged_set",
    description="Looks for frozen, black and idle stretches, dead keys, lag, outliers, repeats and missing classes.",
)
SHARDS_MATCH_LABELS = dg.AssetCheckSpec(
    SHARDS_CHECK.name,
    asset=SHARDS_CHECK.asset_key,
    blocking=True,
    description="Compares each shard's rows, shapes and targets with its label table, before LATEST moves.",
)


@dg.asset_check(asset=VALIDATED)
@explained()
def recordings_are_valid(pipeline: dg.ResourceParam[OpenRun]) -> dg.AssetCheckResult:
    """Looks for rejected recordings, over all days. The others are still built."""
    verdicts = pipeline().snapshot.selection.verdicts
    rejected = [verdict for verdict in verdicts if verdict.status == "rejected"]
    first = f" {rejected[0].path}: {rejected[0].reason}" if rejected else ""
    return dg.AssetCheckResult(
        passed=not rejected,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{len(rejected):,} of {counted(len(verdicts), 'recording')} rejected.{first}",
        metadata={"rejected": metadata.verdict_table(rejected)} if rejected else {},
    )


def check_splits(run: RunState) -> dg.AssetCheckResult:
    found = overlaps(run.snapshot.store, run.merged, run.turn.settings.worker_count)
    return dg.AssetCheckResult(check_name=SPLITS_ARE_DISJOINT.name, passed=not any(found.values()), metadata=found)


def check_findings(run: RunState) -> dg.AssetCheckResult:
    findings, link = run.findings.open, metadata.review_link(run.turn.settings.ui, "findings")
    return dg.AssetCheckResult(
        check_name=RECORDINGS_LOOK_RIGHT.name,
        passed=not findings,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{counted(len(findings), 'finding')}." + " The review page plays them." * bool(findings),
        metadata={"findings": metadata.findings_table(findings)} | link if findings else {},
    )


def check_shards(mismatches: Sequence[str]) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=SHARDS_MATCH_LABELS.name,
        passed=not mismatches,
        description="; ".join(mismatches[:10]) or None,
        metadata={"mismatches": len(mismatches)},
    )
