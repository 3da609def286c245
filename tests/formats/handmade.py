"""NPY and NPZ files put together by hand, in the ways that writers other than today's NumPy do."""

import io
import pickle
import zipfile

import numpy as np
from numpy.lib import format as npy


def npy_bytes(array, version=None):
    file = io.BytesIO()
    npy.write_array(file, array, version)
    return file.getvalue()


def object_npy(shape, pickled):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": shape})
    return file.getvalue() + pickled


def pickled_npy(table, protocol):
    return object_npy(table.shape, pickle.dumps(table, protocol))


class _Pipe(io.BytesIO):
    """A writer that cannot go back to a header puts the sizes and the CRC in a data descriptor."""

    def seek(self, *_):
        raise OSError


def zip_bytes(members, compression=zipfile.ZIP_STORED, *, descriptors=False, zip64=False):
    """NumPy writes every member as zip64."""
    file = _Pipe() if descriptors else io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.file_size = compression, len(data)
            with archive.open(entry, "w", force_zip64=zip64) as member:
                member.write(data)
    return file.getvalue()


def npz_bytes(arrays, compression=zipfile.ZIP_STORED, *, suffix=".npy", version=None, descriptors=False):
    members = {name + suffix: npy_bytes(array, version) for name, array in arrays.items()}
    return zip_bytes(members, compression, descriptors=descriptors)


def steps(count=8, shape=(6, 8, 3), seed=0):
    random = np.random.default_rng(seed)
    return {
        "observations": random.integers(0, 256, (count, *shape), np.uint8),
        "actions": random.random((count, 2), np.float32),
    }


def alphacats(count, seed=0):
    """A batch with its members in shape. Move 0 is always allowed, and move 30 never."""
    random = np.random.default_rng(seed)
    shapes = {"X_history": (58, 16), "X_hands": (69,), "X_drawpile": (13, 11), "Y_value": (1,)}
    batch = {name: random.random((count, *shape), np.float32) for name, shape in shapes.items()}
    mask = random.integers(0, 2, (count, 31)).astype(np.float32)
    mask[:, [0, 30]] = 1, 0
    return batch | {"X_output_mask": mask, "Y_policy": mask / mask.sum(axis=1, keepdims=True)}


def flat_npz(arrays):
    return npz_bytes({name: array.ravel() for name, array in arrays.items()}, suffix="")
