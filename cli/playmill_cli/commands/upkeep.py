"""The commands that look after a store: `verify`, `tag` and `gc`."""

from contextlib import nullcontext
from pathlib import Path

import typer
from rich.filesize import decimal

from playmill.config.settings import Settings
from playmill.config.stages import DeviceSettings
from playmill.model.errors import SettingsError
from playmill.old_stores.upgrade import upgrade_sessions
from playmill.pipeline.repair import Repair
from playmill.pipeline.snapshot import Snapshot
from playmill.publishing.devices import require_device
from playmill.runtime.workers import LocalPool
from playmill.storage.store import Store
from playmill.versions.manifest import versions
from playmill.versions.retention import collect, find_garbage, lost_recordings, users_files
from playmill.versions.tags import delete_tag, find_version, set_tag
from playmill.versions.verify import verify
from playmill_cli.output import Output

_LAST_RESORT = "Restore them from a backup. Or delete the damaged files of the current version, and run `playmill run`."


def verify_store(settings: Settings, output: Output, *, mend: bool) -> None:
    store, workers = _existing_store(settings), settings.worker_count
    with store.writing(output.note, "`playmill verify --repair`") if mend else nullcontext():
        before = found = verify(store, workers, output)
        if mend and found.damaged:
            require_device(DeviceSettings.of(settings))
            Repair(store, settings, found, output).run()
            found = verify(store, workers, output)
        elif mend:  # A session that was restored from an old backup is sound, but builds cannot use it yet.
            upgrade_sessions(store, LocalPool(workers), output)
    repaired = [path for path in before.damaged if path not in found.damaged]
    files = len({*found.checksums, *found.damaged})
    output.answer({"files": files, "damaged": _names(found.damaged), "repaired": _names(repaired)})
    output.table([*(("repaired", path) for path in repaired), *(("damaged", path) for path in found.damaged)])
    if found.damaged:
        lines = [f"{len(found.damaged):,} of {files:,} files are damaged or missing."]
        if not found.checksums:
            lines.append("The other files can be checked only once those are sound.")
        if not mend:
            lines.append("Add --repair to make them again.")
        elif any(path.is_relative_to(store.datasets) for path in found.damaged):
            lines.append(_LAST_RESORT)
        output.say(" ".join(lines), "bold red")
        raise typer.Exit(1)
    output.say(f"All {files:,} files match their checksums.", "bold")


def tag_version(name: str, version: str | None, settings: Settings, output: Output, *, delete: bool) -> None:
    store = _existing_store(settings)
    with store.writing(output.note, "`playmill tag`"):
        if delete:
            delete_tag(store, name)
            output.answer({"tag": name, "dataset": None})
            output.say(f"Deleted the tag {name}. Later builds may remove its version.")
            return
        folder = find_version(store.root, version)
        set_tag(store, name, folder)
    output.answer({"tag": name, "dataset": str(folder)})
    output.say(f"Tagged {folder} as {name}. It will be kept until you delete the tag.")


def collect_garbage(settings: Settings, output: Output, *, dry_run: bool, every_old_version: bool) -> None:
    store = _existing_store(settings)
    with nullcontext() if dry_run else store.writing(output.note, "`playmill gc`"):
        sessions = Snapshot.take(settings).sessions
        garbage = find_garbage(sessions, None if every_old_version else settings.keep)
        size = garbage.bytes
        if not dry_run:
            garbage = collect(sessions, garbage)
    if waiting := sessions.unread(sessions.inventory.captures):
        output.note(
            f"Decoded recordings are kept while {waiting[0].path} is unread. Run `playmill run`, or exclude it."
        )
    archive = sessions.archive.without(settings.exclude)
    if not garbage.versions and (lost := lost_recordings(store, archive, hashing=every_old_version)):
        output.note(f"Old versions are kept while the archived {lost[0]} is lost. Restore that file, or exclude it.")
    for folder, manifest in versions(store):
        if files := users_files(folder, manifest):
            output.note(f"The version {folder.name} is never removed while it holds your {files[0].name}.")
    found = {kind: _names(paths) for kind, paths in garbage._asdict().items()}
    output.answer(found | {"bytes": size, "dry_run": dry_run})
    output.table((kind.removesuffix("s"), path) for kind, paths in found.items() for path in paths)
    freed = f"{'Would free' if dry_run else 'Freed'} {decimal(size)}."
    output.say(freed if any(found.values()) else "There is nothing to remove.", "bold")


def _existing_store(settings: Settings) -> Store:
    store = Store(settings.store)
    if not (store.datasets.is_dir() or store.sessions.is_dir()):
        raise SettingsError(
            f"{store.root} holds no dataset. Build one with `playmill run`, or name your store with --store."
        )
    return store


def _names(paths: list[Path]) -> list[str]:
    return list(map(str, paths))
