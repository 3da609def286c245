"""`playmill run`: brings the dataset up to date, and prints what it holds."""

from collections import Counter
from contextlib import ExitStack

from rich.filesize import decimal

from playmill.config.source import Origin, SettingsSource
from playmill.config.stages import DeviceSettings
from playmill.merge.findings import Findings
from playmill.merge.merged_set import MergedSet
from playmill.model.errors import PlaymillError, counted
from playmill.model.messages import warnings_as_json
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.stages import reading_recordings
from playmill.pipeline.staleness import work_left
from playmill.pipeline.turn import take_turn
from playmill.pipeline.warnings import with_warnings
from playmill.publishing.devices import require_local_device
from playmill.sessions.selection import Selection, count_statuses
from playmill.versions.manifest import Manifest, Version, device_of, latest_version
from playmill_cli.output import Output
from playmill_cli.verdicts import report_reasons, report_warnings


def run(source: SettingsSource, output: Output, *, strict: bool) -> None:
    settings = source.load()
    require_local_device(DeviceSettings.of(settings))
    snapshot = Snapshot.take(settings)
    before, work = snapshot.store.latest(), work_left(snapshot)
    latest, merged, found = snapshot.latest, snapshot.merged, snapshot.findings
    if work.needs_build or work.chores:
        snapshot, latest, merged, found = _build(snapshot, source.origin(settings, source.flags), output)
    assert latest
    assert merged
    assert found
    selection = with_warnings(snapshot, merged, found)
    _report_recordings(selection, output)
    _report_warnings(selection, output)

    version, manifest = latest
    verdicts = selection.verdicts
    output.say(
        f"{'Nothing new. The dataset is still' if version == before else 'The dataset is now'} {version}", "bold"
    )
    output.table(
        [
            ("recordings", count_statuses(verdicts)),
            ("samples", ", ".join(f"{count:,} {split}" for split, count in manifest.samples.items())),
            *([("dropped", _describe_dropped(manifest.dropped))] if any(manifest.dropped.values()) else []),
            *([("baseline", _describe_guessing(manifest))] if manifest.splits["train"].classes else []),
            *([("edits", _describe_edits(manifest))] if manifest.edits else []),
            ("findings", f"{len(found.open) or 'none'} from the audits. `playmill review` plays your recordings."),
            ("tensors", ", ".join(map(str, manifest.tensors))),
            *([("columns", ", ".join(map(str, manifest.columns)))] if manifest.columns else []),
            ("shards", f"{len(manifest.shards)}, {decimal(manifest.bytes)}, made on {device_of(manifest.shards)}"),
        ]
    )
    if strict and (rejected := sum(verdict.status == "rejected" for verdict in verdicts)):
        raise PlaymillError(f"A strict build allows no rejected recording, and found {rejected}. The rest were built.")
    if strict and (lost := sum(edit.decision in ("cut", "label") and not edit.found for edit in manifest.edits)):
        raise PlaymillError(
            f"A strict build allows no cut or label that matches nothing or has lost rows, and found {lost}. "
            "The other edits were applied."
        )
    output.answer(
        {
            "dataset": str(version),
            "device": device_of(manifest.shards),
            "samples": manifest.samples,
            "recordings": [verdict.as_json() for verdict in verdicts],
            "dropped": manifest.dropped,
            **warnings_as_json(selection.warnings),
            "error": None,
        }
    )


def _build(snapshot: Snapshot, origin: Origin, output: Output) -> tuple[Snapshot, Version | None, MergedSet, Findings]:
    with take_turn(snapshot.settings, output) as turn, ExitStack() as reading:
        snapshot = turn.look(snapshot)
        wait_for_reading = reading.enter_context(reading_recordings(turn, snapshot))

        def finish_reading() -> Snapshot:
            with reading:  # Leaving this ends the progress bar, and stops the readers if the run was terminated.
                return wait_for_reading()

        # Dagster's import takes longer than a run with nothing new, so it is done here, during the reading.
        from playmill_assets.instance import build_if_behind
        from playmill_assets.steps import RunState

        state = RunState(turn, snapshot, origin, finish_reading)
        try:
            build_if_behind(state)
        except PlaymillError:
            _report_recordings(state.snapshot.selection, output)
            _report_warnings(state.snapshot.selection, output)
            raise
        # LATEST is read now, since another run may move it once the lock is given up.
        return state.snapshot, latest_version(snapshot.store), state.merged, state.findings


def _report_warnings(selection: Selection, output: Output) -> None:
    output.on_error |= warnings_as_json(selection.warnings)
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
    return (
        f"{max(split.classes.values()) / split.samples:.0%} accuracy on {name} by guessing the commonest class{copycat}"
    )


def _describe_edits(manifest: Manifest) -> str:
    written = dict.fromkeys(edit.as_written for edit in manifest.edits)
    counts = Counter(edit.decision.replace("dismiss", "dismissal") for edit in written)
    return ", ".join(counted(count, decision) for decision, count in counts.items())


def _describe_dropped(dropped: dict[str, int]) -> str:
    causes = {"no_class": "with no class", "shared_frame": "sharing a frame with another split"}
    return ", ".join(f"{count:,} {causes.get(cause, cause)}" for cause, count in dropped.items() if count)
