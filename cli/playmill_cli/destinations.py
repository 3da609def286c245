"""Checks the path at which the user asks a command to write a file."""

from pathlib import Path

from playmill.config.settings import Settings
from playmill.model.errors import SettingsError


def destination(path: Path, settings: Settings, *suffixes: str) -> Path:
    """Checks a path that a command is to write, makes its parent folder, and returns it as an absolute path.

    Raises if it is inside the capture folder, or if `suffixes` are given and it ends in none of them. So a typo
    overwrites no recording.
    """
    path = path.expanduser().resolve()
    if path.is_relative_to(settings.captures):
        raise SettingsError(f"{path} is inside the captures, where playmill never writes: choose another place.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise SettingsError(f"{path} would be {suffixes[0][1:].upper()}: give a name that ends in {suffixes[0]}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
