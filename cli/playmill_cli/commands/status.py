"""`playmill status`: shows the recordings, the versions, the disk used, and what the next run would do."""

import json
import math
import stat
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from playmill.config.settings import Settings
from playmill.config.source import dotted
from playmill.model.errors import DamagedFileError, PlaymillError, SettingsError, counted
from playmill.model.messages import warnings_as_json
from playmill.model.names import RETURN, STEPS, TASK
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import WorkLeft, last_build, work_left
from playmill.pipeline.warnings import with_warnings
from playmill.sessions.selection import Selection, count_statuses
from playmill.storage.store import Store
from playmill.versions.manifest import Manifest, Version, device_of, latest_version, versions
from playmill.versions.tables import read_episodes
from playmill.versions.tags import read_tags
from playmill_cli.output import Output
from playmill_cli.verdicts import returns_as_text


def status(settings: Settings, output: Output) -> None:
    store = Store(settings.store)
    published, current = dict(versions(store)), latest_version(store)
    try:
        snapshot = Snapshot.take(settings)
        selection, work = snapshot.selection, work_left(snapshot)
        if snapshot.merged and snapshot.findings:
            selection = with_warnings(snapshot, snapshot.merged, snapshot.findings, with_old_moves=True)
    except SettingsError:
        raise
    except PlaymillError as error:
        if not published:
            raise
        output.note(str(error), "yellow")  # The versions are still worth showing.
        selection = Selection([], None, [])
        work = WorkLeft([], "reshuffle", recordings_changed=True, chores=False, touched=True)
    verdicts, days, warnings = selection.verdicts, selection.by_day, selection.warnings
    disk = {
        "sessions": _bytes_in(store.sessions),
        "datasets": _bytes_in(store.datasets),
        "total": _bytes_in(store.root),
    }
    latest, tags, tasks = store.latest(), read_tags(store), _tasks(current)
    tags_of = {folder: [name for name, version in tags.items() if version == folder.name] for folder in published}

    output.answer(
        {
            "dataset": str(latest) if latest else None,
            "current": work.build == "nothing",
            "next_build": work.build,
            **warnings_as_json(warnings),
            "days": [
                {"day": day, "recordings": len(some), "samples": sum(each.samples for each in some)}
                for day, some in days.items()
            ],
            "tasks": tasks,
            "recordings": [verdict.as_json() for verdict in verdicts],
            "versions": [
                {
                    "version": folder.name,
                    "tags": tags_of[folder],
                    "created": manifest.created.isoformat(),
                    "samples": manifest.samples,
                    "bytes": manifest.bytes,
                    "device": device_of(manifest.shards),
                    "settings": manifest.settings,
                }
                for folder, manifest in published.items()
            ],
            "disk_bytes": disk,
        }
    )
    for day, some in days.items():
        output.say(f"{day}: {sum(each.samples for each in some):,} samples; {count_statuses(some)}", "bold")
        output.table(
            (
                each.path,
                each.status,
                each.reason or " Warning: ".join([f"{each.samples:,} samples.", *map(str, each.warnings)]),
            )
            for each in some
        )
    output.say(f"Versions in {store.datasets}" if published else "No version has been built yet.", "bold")
    output.table(
        (
            folder.name,
            f"{manifest.created.astimezone():%Y-%m-%d %H:%M}",
            f"{sum(manifest.samples.values()):,} samples",
            f"recipe {manifest.recipe.name or 'none'}, {manifest.recipe.dtype}, seed {manifest.settings['seed']}",
            ", ".join([_storage_of(manifest), *(f"drops {kind}" for kind in manifest.settings["drop"])]),
            decimal(manifest.bytes),
            ", ".join(["LATEST (current)", *tags_of[folder]] if folder == latest else tags_of[folder]),
        )
        for folder, manifest in published.items()
    )
    if any(each["task"] or each["returns"] for each in tasks):
        output.say("Tasks in the current version", "bold")
        output.table(
            (
                each["task"] or "(no task)",
                f"{counted(each['episodes'], 'episode')}, {counted(each['samples'], 'sample')}",
                f"return {returns_as_text(each['returns'])}" if each["returns"] else "",
            )
            for each in tasks
        )
    if disk["total"]:
        total, datasets, sessions = (decimal(disk[part]) for part in ("total", "datasets", "sessions"))
        output.say(f"The store takes {total}: {datasets} in versions, and {sessions} in decoded recordings.", "bold")
    for warning in warnings:
        output.note(f"Warning: {warning}", "yellow")
    if work.build != "nothing" and (overrides := _other_overrides(settings)):
        output.say(f"The last build ran with {overrides}. This list does not use those values.")
    output.say(_what_is_left(work, current))


def _tasks(latest: Version | None) -> list[dict[str, Any]]:
    """Returns, for each task in the version, its counts of episodes and samples and its mean, min and max return.

    The list is empty if there is no version, or if its table of episodes is damaged or has no task column.
    """
    try:
        table = read_episodes(latest) if latest else None
    except DamagedFileError:
        return []
    if table is None or TASK not in table.column_names:
        return []
    by_task, tasks = defaultdict(list), []
    # Arrow imports pandas to make a NumPy array, which would take a quarter of this command's time.
    for episode in table.select([name for name in (TASK, STEPS, RETURN) if name in table.column_names]).to_pylist():
        by_task[episode[TASK]].append(episode)
    for task, own in sorted(by_task.items()):
        known = [each[RETURN] for each in own if each.get(RETURN) is not None and not math.isnan(each[RETURN])]
        returns = {"mean": math.fsum(known) / len(known), "min": min(known), "max": max(known)} if known else None
        samples = sum(each[STEPS] for each in own)
        tasks.append({"task": task, "episodes": len(own), "samples": samples, "returns": returns})
    return tasks


def _other_overrides(settings: Settings) -> str:
    """Returns, as `key=value` text, the last build's overrides whose values differ from those in `settings`.

    An override is a setting that was given by a flag or in Dagster's Launchpad. `mode` is left out.
    """
    now = dotted(settings.model_dump(mode="json"))
    then = dotted(last_build(Store(settings.store)).origin.overrides)
    return ", ".join(
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in then.items()
        if key != "mode" and value != now.get(key)
    )


def _what_is_left(work: WorkLeft, latest: Version | None) -> str:
    if work.build == "nothing":
        return "The dataset is current."
    if latest is None:
        return "`playmill run` builds the dataset."
    next_run = (
        f"`playmill run` will {'append to it' if work.build == 'append' else 'build it again in full, and reshuffle'}."
    )
    if work.recordings_changed:
        return f"The recordings have changed since the current version was built. {next_run}"
    was_appended = latest.manifest.version != latest.manifest.content
    cause = "appended to" if was_appended else "built with other settings or edits"
    return f"The current version has these recordings, but was {cause}. {next_run}"


def _bytes_in(folder: Path) -> int:
    """Adds up the sizes of the files under a folder. A file with several hard links counts once."""
    sizes = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A run may be moving things meanwhile.
            if stat.S_ISREG((found := path.stat()).st_mode):
                sizes[found.st_ino] = found.st_size
    return sum(sizes.values())


def _storage_of(manifest: Manifest) -> str:
    stored = manifest.shard_settings
    return f"{stored.storage} storage{' (lossy)' * bool(stored.loss)}"
