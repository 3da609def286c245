"""The readers, and which of them takes a file."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from playmill.errors import PlaymillError
from playmill.formats.alphacats import ALPHACATS
from playmill.formats.arrays import ARRAYS
from playmill.formats.plugin import Format, as_reader
from playmill.formats.pygta5 import PYGTA5
from playmill.formats.reader import Reader, Source
from playmill.formats.tedd import TEDD
from playmill.formats.tedd_jpeg import TEDD_JPEG
from playmill.formats.unity import UNITY

_BUILT_IN = (TEDD_JPEG, TEDD, PYGTA5, ALPHACATS, ARRAYS, UNITY)


@cache
def readers() -> dict[str, Reader]:
    """In the order that they are asked. Other packages come first, since they know their own files best."""
    built_in = {reader.name: reader for reader in _BUILT_IN}
    added: dict[str, Reader] = {}
    for entry_point in entry_points(group="playmill.formats"):
        reader = _load(entry_point, taken={*built_in, *added})
        added[reader.name] = reader
    return dict(sorted(added.items())) | built_in


def reader_for(source: Source) -> Reader | None:
    # A file with no rows is left to `explain`, so that no reader need think of it.
    if source.members and not any(member.rows for member in source.members.values()):
        return None
    return next((reader for reader in readers().values() if reader.recognises(source)), None)


def accepted() -> str:
    return "; ".join(reader.accepts for reader in readers().values())


def _load(entry_point: EntryPoint, taken: set[str]) -> Reader:
    """Going on without a format would publish a version that lacks its recordings."""
    try:
        plugin = entry_point.load()
        if not isinstance(plugin, Format) or plugin.name in taken:
            raise TypeError("it must be a playmill.Format with a name of its own")
    except Exception as error:
        raise PlaymillError(
            f"The format {entry_point.value} cannot be loaded ({error}): mend or uninstall its package."
        ) from None
    return as_reader(plugin)
