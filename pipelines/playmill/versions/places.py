"""Decides whether a folder may take a push, which must never replace a file that no push wrote."""

import re
from collections.abc import Collection
from pathlib import Path

from playmill.model.errors import SettingsError
from playmill.storage.object_store import ObjectStore
from playmill.storage.store import LATEST, Store
from playmill.versions.manifest import MANIFEST
from playmill.versions.verify import CONTENT_NAME

CHECKSUM = re.compile(r"[0-9a-f]{32}")


def require_place_for_pushes(remote: ObjectStore) -> None:
    """Raises unless the folder holds earlier pushes, or has none of the names that a push uses.

    Other files may lie beside those, as a README does in a Hugging Face repository.
    """
    if obstacle := _obstacle(remote):
        raise SettingsError(f"{remote} is not a place for pushes, since {obstacle}. Give a new or empty folder.")


def _obstacle(remote: ObjectStore) -> str | None:
    """Returns the reason why the folder must not take a push, or None if it may."""
    names = remote.sizes("")
    if any(map(CONTENT_NAME.fullmatch, names)) or _is_among_a_stores_versions(remote.folder):
        return "a store keeps its own data there"
    # Read in the reverse of a push's order, so that another push in progress is never seen without its objects.
    latest = remote.read(LATEST)
    held = {folder: remote.sizes(folder) for folder in ("tags", "versions", "objects")}
    has_pushes = any(map(CHECKSUM.fullmatch, held["objects"]))
    if latest is not None and not (has_pushes and CONTENT_NAME.fullmatch(latest.decode(errors="replace").strip())):
        return f"its {LATEST} was not written by a push, or is damaged and has to be deleted"
    if has_pushes:
        return None
    if _is_a_store(names) or MANIFEST in names:
        return "it is a store or a version"
    return next((f"its {folder} holds something else" for folder, files in held.items() if files), None)


def _is_a_store(names: Collection[str]) -> bool:
    store = Store(Path())
    return store.fingerprints.name in names or (store.sessions.name in names and store.datasets.name in names)


def _is_among_a_stores_versions(folder: Path | None) -> bool:
    """Returns whether a local folder is a store's `datasets`, even an empty one, or lies inside it."""
    if folder is None:
        return False
    folder = folder.resolve()
    stores = map(Store, folder.parents)
    return any(folder.is_relative_to(each.datasets) and each.fingerprints.exists() for each in stores)
