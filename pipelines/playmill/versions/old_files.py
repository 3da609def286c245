"""Gives checksums to the files that store formats 1 and 2 wrote without any, as they are when first seen."""

import json
from contextlib import suppress

from playmill.sessions.session import SUMMARY
from playmill.storage.files import file_hash
from playmill.storage.seals import is_sealed
from playmill.storage.store import Store
from playmill.versions.manifest import FIRST_SEALED_FORMAT, MANIFEST, versions


def seal_old_files(store: Store) -> None:
    """Runs once for each store. A version never changes, so its manifest's checksum is noted beside it instead."""
    if store.old_manifests.exists():
        return
    old = [folder for folder, manifest in versions(store).items() if manifest.format < FIRST_SEALED_FORMAT]
    if not old:
        return
    for file in [*store.records, *store.splits.glob("*.json"), *store.sessions.glob(f"*/{SUMMARY}")]:
        with suppress(FileNotFoundError, ValueError):  # What is no JSON stays as it is, for `verify` to name.
            if not is_sealed(content := file.read_bytes().strip()) and isinstance(json.loads(content), dict):
                store.write_json(file, content)
    store.write_json(store.old_manifests, json.dumps({folder.name: file_hash(folder / MANIFEST) for folder in old}))
