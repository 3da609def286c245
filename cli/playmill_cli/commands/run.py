from typing import Any

from rich.filesize import decimal

from playmill.dataset.devices import require_device
from playmill.dataset.manifest import device_of, read_manifest
from playmill.errors import PlaymillError
from playmill.merge.splits import SPLITS
from playmill.pipeline import Pipeline
from playmill.sessions.verdict import count_statuses
from playmill.settings_source import SettingsSource
from playmill_cli.output import Output

NO_DATASET: dict[str, Any] = {
    "dataset": None,
    "device": None,
    "samples": dict.fromkeys(SPLITS, 0),
    "recordings": [],
}


def run(source: SettingsSource, output: Output, *, strict: bool) -> None:
    settings = source.load()
    require_device(settings)
    pipeline = Pipeline(settings)
    before = pipeline.store.latest()
    if not pipeline.intake.stale_days() and pipeline.is_current():
        _report_recordings(pipeline, output)
    else:
        from playmill_assets.update import update_dataset  # Importing Dagster takes longer than all the rest.

        with Pipeline.writing(settings, output) as pipeline:
            try:
                update_dataset(source, pipeline)
            except PlaymillError:
                _report_recordings(pipeline, output)
                raise
            _report_recordings(pipeline, output)

    version = pipeline.store.datasets / pipeline.plan.version
    manifest, verdicts = read_manifest(version), pipeline.selection.verdicts
    warnings = pipeline.selection.warnings + pipeline.merged.summary.warnings
    for warning in warnings:
        output.note(warning, "yellow")
    output.say(f"{'Nothing new. LATEST still names' if version == before else 'LATEST now names'} {version}", "bold")
    output.table(
        [
            ("recordings", count_statuses(verdicts)),
            ("samples", ", ".join(f"{count:,} {split}" for split, count in manifest.samples.items())),
            *([("dropped", _describe_dropped(manifest.dropped))] if any(manifest.dropped.values()) else []),
            ("tensors", ", ".join(map(str, manifest.tensors))),
            (
                "shards",
                f"{len(manifest.shards)}, {decimal(manifest.bytes)}, made on {device_of(manifest.shards)}",
            ),
        ]
    )
    if strict and (rejected := sum(verdict.status == "rejected" for verdict in verdicts)):
        raise PlaymillError(f"--strict allows no rejected recording, and {version} was built without {rejected}.")
    output.answer(
        {
            "dataset": str(version),
            "device": device_of(manifest.shards),
            "samples": manifest.samples,
            "recordings": [verdict.as_json() for verdict in verdicts],
            "dropped": manifest.dropped,
            "warnings": warnings,
            "error": None,
        }
    )


def _report_recordings(pipeline: Pipeline, output: Output) -> None:
    verdicts = pipeline.selection_so_far().verdicts
    output.on_error["recordings"] = [verdict.as_json() for verdict in verdicts]
    for verdict in verdicts:
        if verdict.reason and verdict.status != "excluded":
            output.note(f"{verdict.path}: {verdict.reason}", "red" if verdict.status == "rejected" else "yellow")
        for warning in verdict.warnings:
            output.note(f"{verdict.path}: {warning}", "yellow")


def _describe_dropped(dropped: dict[str, int]) -> str:
    causes = {"no_class": "with no class", "shared_frame": "sharing a frame with another split"}
    return ", ".join(f"{count:,} {causes[cause]}" for cause, count in dropped.items() if count)
