"""Which files in the capture folder are worth opening, by their names."""

from playmill.captures.scan import Wanted
from playmill.formats.registry import readers
from playmill.formats.unreadable import UNREAD_SUFFIXES


def wanted_names() -> Wanted:
    suffixes = frozenset(suffix for reader in readers().values() for suffix in reader.suffixes)
    of_folders = [reader for reader in readers().values() if reader.parts]
    in_words = ", and ".join([f"{', '.join(sorted(suffixes))} files", *(reader.accepts for reader in of_folders)])
    return Wanted(suffixes | UNREAD_SUFFIXES, tuple(reader.parts for reader in of_folders if reader.parts), in_words)
