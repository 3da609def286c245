from collections import Counter
from contextlib import ExitStack
from typing import Any

from rich.filesize import decimal

from playmill.config.source import Origin, SettingsSource
from playmill.config.stages import DeviceSettings
from playmill.model.errors import PlaymillError, counted
from playmill.model.names import SPLITS
from playmill.pipeline import Pipeline
from playmill.publishing.devices import require_local_device
from playmill.review.address import review_url
from playmill.sessions.selection import Selection, count_statuses
from playmill.versions.manifest import Manifest, Version, device_of
from playmill_cli.output import Output
from playmill_cli.verdicts import report_reasons, report_warnings

NO_DATASET: dict[str, Any] = {
    "dataset": None,
    "device": None,
    "samples": dict.fromkeys(SPLITS, 0),
    "recordings": [],
    "dropped": {},
    "warnings": [],
}


def run(source: SettingsSource, output: Output, *, strict: bool) -> None:
    settings = source.load()
    require_local_device(DeviceSettings.of(settings))
    pipeline = Pipeline(settings)
    before, work = pipeline.store.latest(), pipeline.work_left()
    latest = pipeline.latest()
    if work.days or work.chores or work.touched or work.build != "nothing":
        pipeline, latest = _update(pipeline, source.origin(settings, source.flags), output)
    merged, selection = pipeline.merged_so_far(), pipeline.selection_with_warnings()
    assert latest
    assert merged
    _report_recordings(selection, output)
    _report_warnings(selection, output)

    (version, manifest), findings, verdicts = latest, merged.summary.findings, selection.verdicts
    output.say(f"{'Nothing new. LATEST still names' if version == before else 'LATEST now names'} {version}", "bold")
    output.table(
        [
            ("recordings", count_statuses(verdicts)),
            ("samples", ", ".join(f"{count:,} {split}" for split, count in manifest.samples.items())),
            *([("dropped", _describe_dropped(manifest.dropped))] if any(manifest.dropped.values()) else []),
            *([("to beat", _describe_guessing(manifest))] if manifest.splits["train"].classes else []),
            *([("edits", _describe_edits(manifest))] if manifest.edits else []),
            ("findings", f"{len(findings):,}. Watch and cut with `playmill review`, at {review_url()}"),
            ("tensors", ", ".join(map(str, manifest.tensors))),
            (
                "shards",
                f"{len(manifest.shards)}, {decimal(manifest.bytes)}, made on {device_of(manifest.shards)}",
            ),
        ]
    )
    if strict and (rejected := sum(verdict.status == "rejected" for verdict in verdicts)):
        raise PlaymillError(f"--strict allows no rejected recording, and found {rejected}. LATEST holds the rest.")
    if strict and (lost := sum(edit.decision == "cut" and not edit.found for edit in manifest.edits)):
        raise PlaymillError(
            f"--strict allows no cut that matches nothing or has lost rows, and found {lost}. LATEST has the others."
        )
    output.answer(
        {
            "dataset": str(version),
            "device": device_of(manifest.shards),
            "samples": manifest.samples,
            "recordings": [verdict.as_json() for verdict in verdicts],
            "dropped": manifest.dropped,
            "warnings": selection.warnings,
            "error": None,
        }
    )


def _update(looked: Pipeline, origin: Origin, output: Output) -> tuple[Pipeline, Version | None]:
    with Pipeline.writing(looked.settings, output, looked=looked, origin=origin) as pipeline, ExitStack() as opened:
        try:
            with pipeline.reading_ahead():
                from playmill_assets.instance import open_jobs  # This takes longer than a run with nothing new.

                jobs = opened.enter_context(open_jobs(pipeline))
                jobs.ingest_days_behind()
            jobs.build_if_behind()
        except PlaymillError:
            _report_recordings(selection := pipeline.selection_so_far(), output)
            _report_warnings(selection, output)
            raise
        return pipeline, pipeline.latest()  # Once the lock is given up, another run may move it.


def _report_warnings(selection: Selection, output: Output) -> None:
    output.on_error["warnings"] = selection.warnings
    for warning in selection.warnings:
        output.note(f"Warning: {warning}", "yellow")


def _report_recordings(selection: Selection, output: Output) -> None:
    verdicts = selection.verdicts
    output.on_error["recordings"] = [verdict.as_json() for verdict in verdicts]
    report_reasons(verdicts, output)
    report_warnings(verdicts, output)


def _describe_guessing(manifest: Manifest) -> str:
    name, split = next((name, manifest.splits[name]) for name in ("dev", "train", "test") if manifest.samples[name])
    copycat = "" if split.copycat is None else f", and {split.copycat:.0%} by repeating the last action"
    return f"{max(split.classes.values()) / split.samples:.0%} on {name} by giving the commonest class{copycat}"


def _describe_edits(manifest: Manifest) -> str:
    written = dict.fromkeys(edit.as_written for edit in manifest.edits)
    counts = Counter(edit.decision.replace("dismiss", "dismissal") for edit in written)
    return ", ".join(counted(count, decision) for decision, count in counts.items())


def _describe_dropped(dropped: dict[str, int]) -> str:
    causes = {"no_class": "with no class", "shared_frame": "sharing a frame with another split"}
    return ", ".join(f"{count:,} {causes.get(cause, cause)}" for cause, count in dropped.items() if count)
