"""The checks on a build. The one on a day's recordings is part of `validated_sessions`."""

import dagster as dg

from playmill.merge.merged_set import overlaps
from playmill.pipeline import Pipeline
from playmill.versions.consistency import mismatches
from playmill_assets import metadata
from playmill_assets.assets import label_tables, merged_set
from playmill_assets.failures import explained


@dg.asset_check(asset=merged_set, blocking=True)
@explained()
def splits_are_disjoint(pipeline: dg.ResourceParam[Pipeline]) -> dg.AssetCheckResult:
    """No sample or episode is in two splits, nor any frame where a recorder's windows overlap."""
    found = overlaps(pipeline.store, pipeline.merged, pipeline.settings.worker_count)
    return dg.AssetCheckResult(passed=not any(found.values()), metadata=found)


@dg.asset_check(asset=merged_set)
@explained()
def recordings_look_right(pipeline: dg.ResourceParam[Pipeline]) -> dg.AssetCheckResult:
    """The audits found no frozen, black or idle stretch, dead key, lag, odd one out, repeat or missing class."""
    findings = pipeline.merged.summary.findings
    return dg.AssetCheckResult(
        passed=not findings,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{len(findings):,} findings. `playmill report` shows them with their frames."
        if findings
        else None,
        metadata={"findings": metadata.findings_table(findings)} if findings else {},
    )


@dg.asset_check(asset=label_tables, blocking=True)
@explained()
def shards_match_labels(pipeline: dg.ResourceParam[Pipeline]) -> dg.AssetCheckResult:
    """Each shard of the current version has the rows, shapes and targets that its label table gives."""
    version = pipeline.store.latest()
    found = mismatches(version) if version else ["no version has been published"]
    return dg.AssetCheckResult(
        passed=not found, description="; ".join(found[:10]) or None, metadata={"mismatches": len(found)}
    )
