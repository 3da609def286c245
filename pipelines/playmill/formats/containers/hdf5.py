"""Opens the datasets of an HDF5 file as members, with h5py. Links and external data are never followed."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from playmill.formats.containers.aloha import as_the_cameras_saw
from playmill.formats.containers.member import BYTES, Member, Members, as_text, linked, of_texts, sliced, unreadable
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, RecordingError, first_line
from playmill.model.messages import Message

MAGIC = b"\x89HDF"
_BYTES_A_DATASET = 2000


@contextmanager
def open_hdf5(path: Path, limits: Limits) -> Iterator[Members]:
    import h5py

    members: Members = {}
    links: list[str] = []

    def add(name: str | bytes, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            members[as_text(name)] = _member(file, name, item, limits)
            limits.require("column_mb", len(members) * _BYTES_A_DATASET, "the list of its datasets takes {}")

    def add_link(name: str | bytes, link: Any) -> None:
        if isinstance(link, h5py.ExternalLink | h5py.SoftLink):
            links.append(as_text(name))

    with _faults_of_the_file():
        file = h5py.File(path, "r")
    with file:
        with _faults_of_the_file():
            file.visititems(add)  # h5py follows no soft or external link here.
            file.visititems_links(add_link)
            attributes = {name: np.asarray(file.attrs[name]) for name in file.attrs if name not in members}
        for name, value in attributes.items():
            if value.dtype.kind in "USO" and value.ndim < 2:
                members[name] = of_texts(name, list(map(as_text, value.ravel().tolist())), limits)
        if "compress" in attributes and attributes["compress"].tolist() in (True, [True]):
            members = as_the_cameras_saw(members)
        if links:  # A link may stand for a whole episode, so warn whichever members are used.
            doubt = f"it has links, such as {links[0]}, and links are not followed. What they lead to is left out."
            members = {name: replace(member, doubt=Message("skipped_links", doubt)) for name, member in members.items()}
        yield members | {name: unreadable(name, (), limits, linked(name)) for name in links}


def _member(file: Any, key: str | bytes, dataset: Any, limits: Limits) -> Member:
    import h5py

    name, shape, dtype = as_text(key), dataset.shape or (), dataset.dtype
    if dataset.is_virtual or dataset.external:
        return unreadable(name, shape, limits, linked(name))
    if h5py.check_vlen_dtype(dtype) in (str, bytes, np.uint8):
        dtype = BYTES
    if dtype.kind not in "biufS" or dataset.shape is None:
        return unreadable(name, shape, limits)
    member = sliced(name, shape, dtype, limits, partial(_take, file, key), dataset.chunks)
    chunks = math.prod(-(-size // chunk) for size, chunk in zip(shape, dataset.chunks or shape, strict=True) if chunk)
    written = dataset.id.get_num_chunks() if dataset.chunks else int(dataset.id.get_storage_size() > 0)
    if 0 not in shape and written < chunks:
        doubt = f"part of {name} was never written, and reads as zeros. Resize it to the steps played."
        return replace(member, doubt=Message("unwritten_rows", doubt))
    return member


def _take(file: Any, key: str | bytes, index: Any) -> Any:
    """Reads the slice `index` of the dataset `key`.

    It opens the dataset each time, since an open one keeps a cache, and a file may have thousands.
    """
    with _faults_of_the_file():
        block = file[key][index]
    if isinstance(block, np.ndarray) and block.dtype == object:
        return np.array([bytes(each) for each in block.ravel()], object).reshape(block.shape)
    return block


@contextmanager
def _faults_of_the_file() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError) as error:
        if getattr(error, "errno", None):  # A fault of the machine, such as a recorder's lock on the file.
            raise
        if re.search(r"plugin|filter.*not registered", str(error)):
            raise RecordingError(
                "it is compressed with a filter that h5py lacks. Save it with gzip or lzf.",
                code="unsupported_compression",
            ) from None
        raise BrokenFileError(f"it is no whole HDF5 file ({first_line(error)})") from None
