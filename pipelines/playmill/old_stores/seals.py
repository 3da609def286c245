"""Gives checksums to the JSON files that formats 1 and 2 wrote without any. Each is trusted as it is first seen."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from playmill.sessions.session import SUMMARY
from playmill.storage.files import file_hash, read_json
from playmill.storage.seals import is_sealed
from playmill.storage.store import Store

_FIRST_SEALED_FORMAT = 3


def seal_old_files(store: Store, formats: Mapping[Path, int]) -> None:
    """Seals the store's own files. A version never changes, so the store notes its manifest's checksum instead."""
    old = [folder for folder, number in formats.items() if number < _FIRST_SEALED_FORMAT]
    if not old or store.old_manifests.exists():
        return
    for file in [*store.records, *store.splits.glob("*.json"), *store.sessions.glob(f"*/{SUMMARY}")]:
        with suppress(FileNotFoundError, ValueError):  # A file that is not JSON stays as it is, for `verify` to name.
            content = file.read_bytes().strip()
            if not is_sealed(content) and isinstance(json.loads(content), dict):
                store.write_json(file, content)
    checksums = {folder.name: file_hash(folder / "manifest.json") for folder in old}
    store.write_json(store.old_manifests, json.dumps(checksums))


def require_unchanged(version: Path, format_number: int, checksum: str) -> None:
    """Checks a manifest that has no seal. Raises ValueError if it should have one, or has changed since the upgrade."""
    noted = read_json(Store(version.parent.parent).old_manifests, dict[str, str])
    if format_number >= _FIRST_SEALED_FORMAT or noted.get(version.name) not in (None, checksum):
        raise ValueError("the manifest has changed")
