"""The readers, and which of them takes a file."""

from playmill.formats.arrays import ARRAYS
from playmill.formats.reader import Reader, Source
from playmill.formats.tedd import TEDD

READERS = {reader.name: reader for reader in (TEDD, ARRAYS)}
SUFFIXES = {suffix for reader in READERS.values() for suffix in reader.suffixes}


def reader_for(source: Source) -> Reader | None:
    # A file with no rows is left to `explain`, so that no reader need think of it.
    if source.members and not any(member.rows for member in source.members.values()):
        return None
    return next((reader for reader in READERS.values() if reader.recognises(source)), None)
