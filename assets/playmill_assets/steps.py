"""The work of each asset and check, as plain functions that call the pipeline's stages.

The assets call them, and so does `jobs.py`, to make upstream assets that a run did not select.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from logging import Logger

import dagster as dg

from playmill.columns.values import ColumnValues
from playmill.config.source import Origin
from playmill.merge.findings import Findings
from playmill.merge.merged_set import MergedSet, overlaps
from playmill.model.errors import PlaymillError, counted, sentence
from playmill.model.records import content_name
from playmill.pipeline import stages
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import dataset_name, merged_name, verdicts_name
from playmill.pipeline.turn import Turn
from playmill.pipeline.warnings import with_warnings
from playmill.publishing.plan import Plan
from playmill.publishing.shards import ShardSet
from playmill.review import pictures
from playmill_assets import metadata

Result = dg.MaterializeResult[None]


@dataclass
class RunState:
    """What the steps of one run hand on to each other."""

    turn: Turn
    snapshot: Snapshot
    origin: Origin
    finish_reading: Callable[[], Snapshot] | None = None
    """A function that waits for reading that began before the run, and returns the new snapshot. Otherwise None."""
    merged: MergedSet = field(init=False)
    findings: Findings = field(init=False)
    merged_name: str = field(init=False)
    shards: ShardSet = field(init=False)
    columns: dict[str, ColumnValues] = field(default_factory=dict)

    @cached_property
    def plan(self) -> Plan:
        return stages.plan_version(self.turn, self.snapshot, self.merged)


@contextmanager
def explained() -> Iterator[None]:
    """Raises a `PlaymillError` or `OSError` from the block as `dg.Failure`, so the UI shows its message on top."""
    try:
        yield
    except (PlaymillError, OSError) as error:
        raise dg.Failure(sentence(error), allow_retries=False) from error.with_traceback(None)


def list_day(run: RunState, day: str) -> Result:
    captures = run.snapshot.inventory.by_day.get(day, [])
    name = content_name([(capture.path, capture.stamp) for capture in captures])
    return dg.MaterializeResult(data_version=dg.DataVersion(name), metadata=metadata.of_inventory(captures))


def read_day(run: RunState, log: Logger, day: str, other_days: Iterable[str] = ()) -> Result:
    """Reads the new recordings of `day` and `other_days` into the store, and returns Dagster's result for `day`."""
    by_day = run.snapshot.inventory.by_day
    captures = [capture for each in sorted({day, *other_days}) for capture in by_day.get(each, [])]
    run.snapshot = stages.read_recordings(run.turn, run.snapshot, captures)
    seconds = run.snapshot.sessions.read_seconds
    read = {each: seconds[each] for each in captures if each in seconds}
    verdicts = run.snapshot.selection.by_day.get(day, [])
    for verdict in verdicts:
        if verdict.status == "rejected":
            log.warning(f"{verdict.path}: {verdict.reason}")
    sheet = partial(pictures.contact_sheet, verdicts, run.snapshot.store, run.turn.settings)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(verdicts_name(verdicts)),
        metadata=metadata.of_sessions(verdicts, read)
        | metadata.of_workers(run.turn.workers)
        | metadata.picture("contact sheet", sheet),
    )


def merge(run: RunState, log: Logger) -> Result:
    run.merged, run.findings = stages.merge_and_audit(run.turn, run.snapshot)
    run.merged_name = merged_name(run.snapshot, run.merged)
    for warning in with_warnings(run.snapshot, run.merged, run.findings).warnings:
        log.warning(warning.text)
    chart = partial(pictures.class_chart, run.merged.summary.classes)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(run.merged_name),
        metadata=metadata.of_merged_set(run.merged, run.findings, run.snapshot.selection, run.turn.settings.ui)
        | metadata.picture("class shares, %", chart, "png"),
        check_results=[_check_splits(run), _check_findings(run)],
    )


def make_column(run: RunState, name: str) -> Result:
    """Makes one of the settings' columns. A run whose Launchpad has taken the column away has nothing to do."""
    run.columns |= stages.make_columns(run.turn, run.plan, [name])
    definitions = [each for each in run.plan.columns if each.name == name]
    return dg.MaterializeResult(
        data_version=dg.DataVersion(content_name(run.merged_name, definitions)),
        metadata=metadata.of_column(run.columns[name].described) if name in run.columns else {},
    )


def write_shards(run: RunState) -> Result:
    run.shards = stages.write_shards(run.turn, run.plan)
    sample = partial(pictures.before_and_after, run.plan, run.turn.settings)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(dataset_name(run.merged_name, run.plan.version)),
        metadata=metadata.of_shards(run.shards, run.plan)
        | metadata.of_workers(run.turn.workers)
        | metadata.picture("a sample", sample),
    )


def publish(run: RunState, log: Logger) -> Result:
    others = set(run.plan.column_maker(run.turn.settings.limits).names) - run.columns.keys()
    columns = dict(sorted((run.columns | stages.make_columns(run.turn, run.plan, others)).items()))
    folder = stages.publish(run.turn, run.plan, run.findings, run.shards, columns)
    stages.tidy(run.turn, run.snapshot, run.merged, run.origin)
    log.info(f"LATEST now names {folder}.")
    return dg.MaterializeResult(
        data_version=dg.DataVersion(dataset_name(run.merged_name, folder.name)),
        metadata=metadata.of_version(folder, run.turn.settings),
        check_results=[check_shards([])],
    )


def require_passed(result: Result) -> None:
    """Raises `PlaymillError` if one of the result's checks has failed and is more than a warning."""
    for check in result.check_results:
        if not check.passed and check.severity == dg.AssetCheckSeverity.ERROR:
            raise PlaymillError(f"The check {check.check_name} failed, so the build stopped. `playmill ui` shows why.")


def check_recordings(run: RunState) -> dg.AssetCheckResult:
    verdicts = run.snapshot.selection.verdicts
    rejected = [verdict for verdict in verdicts if verdict.status == "rejected"]
    first = f" {rejected[0].path}: {rejected[0].reason}" if rejected else ""
    return dg.AssetCheckResult(
        check_name="recordings_are_valid",
        passed=not rejected,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{len(rejected):,} of {counted(len(verdicts), 'recording')} rejected.{first}",
        metadata={"rejected": metadata.verdict_table(rejected)} if rejected else {},
    )


def _check_splits(run: RunState) -> dg.AssetCheckResult:
    found = overlaps(run.snapshot.store, run.merged, run.turn.settings.worker_count)
    return dg.AssetCheckResult(check_name="splits_are_disjoint", passed=not any(found.values()), metadata=found)


def _check_findings(run: RunState) -> dg.AssetCheckResult:
    findings, link = run.findings.open, metadata.review_link(run.turn.settings.ui, "findings")
    return dg.AssetCheckResult(
        check_name="recordings_look_right",
        passed=not findings,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{counted(len(findings), 'finding')}. The review page plays them." if findings else "No findings.",
        metadata={"findings": metadata.findings_table(findings)} | link if findings else {},
    )


def check_shards(mismatches: Sequence[str]) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name="shards_match_labels",
        passed=not mismatches,
        description="; ".join(mismatches[:10]) or None,
        metadata={"mismatches": len(mismatches)},
    )
