"""`playmill export` and `playmill push`, which copy a version out of the store."""

from pathlib import Path

from rich.filesize import decimal

from playmill.config.settings import Settings
from playmill.exports.export import Export
from playmill.model.errors import PlaymillError, counted, listed
from playmill.storage.object_store import ObjectStore
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from playmill.versions.push import push
from playmill.versions.shareable import not_yet_left_out
from playmill.versions.tags import find_version, read_tags
from playmill_cli.destinations import destination
from playmill_cli.output import Output


def export_split(export: Export, name: str | None, settings: Settings, output: Output) -> None:
    export = export._replace(out=destination(export.out, settings))
    export.prepare()
    notes = export.write(version := _version_to_share(name, settings, output), settings, output)
    for note in notes:
        output.note(note, "yellow")
    samples, files = read_manifest(version).samples[export.split], list(map(str, sorted(export.out.iterdir())))
    output.answer({"dataset": str(version), "split": export.split, "samples": samples, "files": files, "notes": notes})
    output.say(f"Wrote the {samples:,} {export.split} samples of {version.name} to {export.out}")


def push_version(url: str, name: str | None, settings: Settings, output: Output) -> None:
    remote, version = ObjectStore(url), _version_to_share(name, settings, output)
    if remote.folder:
        destination(remote.folder, settings)
    tags = [tag for tag, tagged in read_tags(Store(settings.store)).items() if tagged == version.name]
    sent = push(version, tags, remote, output)
    size = sum(file.bytes for file in sent)
    output.answer({"dataset": str(version), "url": str(remote), "sent": len(sent), "bytes": size})
    output.say(
        f"Sent {counted(len(sent), 'file')}, {decimal(size)}. The current version at {remote} is {version.name}."
    )


def _version_to_share(name: str | None, settings: Settings, output: Output) -> Path:
    """Returns the folder of the version called `name`, or of the current version if `name` is None.

    If the version does not yet apply one of the user's cuts or masks, this raises, or only warns if `name` was given.
    """
    version = find_version(settings.store, name)
    if lacking := not_yet_left_out(read_manifest(version), settings):
        fact = f"The version {version.name} does not apply {listed(lacking, 3)}"
        if name is None:
            raise PlaymillError(f"{fact}. Run `playmill run` and heed its warnings, or share it anyway with --version.")
        output.note(f"{fact}, and is shared as it is.", "yellow")
    return version
