"""Opens the arrays of a Zarr folder or zip as members, with the optional zarr package."""

import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from playmill.formats.containers.member import TEXT, Member, Members, linked, sliced, unreadable
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, MissingPackageError, RecordingError, first_line
from playmill.model.messages import Message

GROUP_FILES = (".zgroup", "zarr.json")
# Other codecs are refused, since one may be `pickle`, or come from a package that runs what it reads.
_PLAIN_CODECS = {
    *("blosc", "zlib", "gzip", "zstd", "lz4", "bz2", "lzma", "delta", "shuffle", "crc32", "crc32c", "adler32"),
    *("fletcher32", "bytes", "transpose", "sharding_indexed", "vlen-utf8", "bitround", "quantize", "fixedscaleoffset"),
}

warnings.filterwarnings("ignore", "Object at .* is not recognized as a component of a Zarr hierarchy")


@contextmanager
def open_zarr(path: Path, limits: Limits) -> Iterator[Members]:
    try:
        import zarr
    except ImportError:
        raise MissingPackageError("it is a Zarr store, which needs `pip install 'playmill[zarr]'`.") from None
    inner_folders = (Path(above, each) for above, folders, _ in os.walk(path) for each in folders)
    if link := next((each.name for each in inner_folders if each.is_symlink()), None):
        raise linked(link)
    with _faults_of_the_file():
        if path.is_dir():
            store, root = zarr.storage.LocalStore(path, read_only=True), ""
        else:
            store, root = zarr.storage.ZipStore(path, mode="r"), root_in_zip(path) or ""  # type: ignore[assignment]
    with store:
        with _faults_of_the_file():
            # Consolidated metadata may be out of date, and could name any path.
            group = zarr.open_group(store, mode="r", path=root, use_consolidated=False)
            arrays = sorted(each for each in group.members(max_depth=None) if isinstance(each[1], zarr.Array))
        yield {name: _member(name, array, limits) for name, array in arrays}


def root_in_zip(path: Path) -> str | None:
    """Returns the path inside a zip of its outermost Zarr group: "" if that is at the top, or None if it has none."""
    with zipfile.ZipFile(path) as archive:
        groups = [name for name in archive.namelist() if name.rpartition("/")[2] in GROUP_FILES]
    return min(groups, key=len).rpartition("/")[0] if groups else None


def _member(name: str, array: Any, limits: Limits) -> Member:
    dtype = TEXT if array.dtype.kind == "T" else np.dtype(array.dtype)
    if unknown := set(_codec_names(array.metadata.to_dict())) - _PLAIN_CODECS:
        fault = RecordingError(
            f"{name} is encoded with {min(unknown)}, which is refused because a codec can run code. "
            "Save it with Blosc, zstd or gzip.",
            code="unsafe_codec",
        )
        return unreadable(name, array.shape, limits, fault)
    if dtype.kind not in "biufUS":
        return unreadable(name, array.shape, limits)
    member = sliced(name, array.shape, dtype, limits, partial(_take, array), array.chunks)
    # Zarr leaves out a chunk that is all fill, so such a chunk looks the same as one that a copy lost.
    if len(array.shape) > 2 and (absent := array.nchunks - array.nchunks_initialized):
        doubt = f"{name} lacks {absent:,} of its {array.nchunks:,} chunks, which read as {array.fill_value}. "
        return replace(member, doubt=Message("missing_chunks", doubt + "Unless those frames are blank, copy it again."))
    return member


def _codec_names(metadata: Any) -> Iterator[str]:
    if isinstance(metadata, Mapping):
        for key in ("codecs", "index_codecs", "filters", "compressor", "configuration"):
            yield from _codec_names(metadata.get(key))
        if name := metadata.get("id") or metadata.get("name"):
            yield str(name).removeprefix("numcodecs.")
    elif isinstance(metadata, list | tuple):
        for each in metadata:
            yield from _codec_names(each)


def _take(array: Any, index: Any) -> Any:
    with _faults_of_the_file():
        return array[index]


@contextmanager
def _faults_of_the_file() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BrokenFileError(f"it is no whole Zarr store ({first_line(error)})") from None
