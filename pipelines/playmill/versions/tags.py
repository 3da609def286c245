"""Keeps the user's tags, which name versions and protect them from removal, and finds a version by name."""

import json
import os
import re
from pathlib import Path

from playmill.model.errors import PlaymillError, SettingsError
from playmill.storage.files import read_json
from playmill.storage.store import LATEST, Store
from playmill.versions.manifest import MANIFEST

TAG = re.compile(r"\w[\w.+-]{0,99}")
_VERSION = re.compile(r"[0-9a-f]{6,20}")


def read_tags(store: Store) -> dict[str, str]:
    return read_json(store.tags, dict[str, str])


def set_tag(store: Store, name: str, version: Path) -> None:
    if not TAG.fullmatch(name) or name.upper() == LATEST:
        raise SettingsError(f"{name!r} cannot be a tag: use letters, digits, and . _ + or -, and not LATEST.")
    tags = read_tags(store)
    if tags.setdefault(name, version.name) != version.name:
        raise SettingsError(f"The tag {name} already names {tags[name]}: choose another, or remove it with --delete.")
    store.write_json(store.tags, json.dumps(tags, indent=1))


def delete_tag(store: Store, name: str) -> None:
    tags = read_tags(store)
    if tags.pop(name, None) is None:
        raise SettingsError(f"There is no tag {name!r}: `playmill status` lists them.")
    store.write_json(store.tags, json.dumps(tags, indent=1))


def find_version(path: str | os.PathLike[str], version: str | None = None) -> Path:
    """Returns the folder of a version in the store at `path`, or `path` itself if that is a version's folder.

    `version` is a tag, a version's name, or the start of a name. Without it, the store's current version is taken.
    """
    folder = Path(path).expanduser().absolute()
    store = Store(folder)
    if version not in (None, LATEST):
        name = read_tags(store).get(version, version)
        found = list(store.datasets.glob(name.ljust(20, "?"))) if _VERSION.fullmatch(name) else []
        if len(found) != 1:
            raise SettingsError(f"The store {folder} has no tag or version {version!r}: `playmill status` lists them.")
        return found[0]
    current = folder if (folder / MANIFEST).exists() else store.latest()
    if current is None or not current.exists():
        raise PlaymillError(
            f"{folder} holds no dataset: give a store that `playmill run` has built, or a version folder."
        )
    return current
