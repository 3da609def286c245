"""Reads the Hugging Face Arrow folders that the imitation library saves, in which each row is a whole episode."""

from collections.abc import Iterator

from playmill.config.stages import ScanSettings
from playmill.formats.containers.logs import peek, refuse_lfs_pointer
from playmill.formats.folders import Folder
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.reader import Files, Recording, Sink, Source
from playmill.model.errors import BrokenFileError

_INFO = "dataset_info.json"


def _find(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    # Hugging Face's datasets library keeps the results of `map` beside the data, as cache-*.arrow.
    shards = [name for name in folder.with_suffix([".arrow"]) if not name.startswith("cache-")]
    if shards and _INFO in folder.files and '"acts"' in peek(folder.files[_INFO], 1 << 20):
        yield Files(folder.location, tuple((name, folder.files[name]) for name in shards), name="")


def _read(source: Source, sink: Sink) -> Recording:
    from playmill.formats.containers.arrow import ipc_members

    files = list(source.named.values())
    for file in files:
        refuse_lfs_pointer(file)
    promised = files[0].stem.rpartition("-of-")[2]  # As in data-00000-of-00002.arrow.
    if promised.isdecimal() and int(promised) != len(files):
        raise BrokenFileError(f"it has {len(files)} of its {int(promised)} Arrow files", code="missing_part")
    members = ipc_members(files, source.limits, has_episode_rows=True)
    return read_steps(members, source, sink, FormatHints("imitation", whole_episodes=True))


IMITATION = layout_reader("imitation", accepts="imitation's Arrow folders", read=_read, find=_find)
