"""Small files that ask for a great deal, each with the limit or the part that its refusal must name."""

import io
import pickle
import struct
import zlib
from zipfile import ZIP_DEFLATED

import numpy as np
from numpy.lib import format as npy
from PIL import Image

from formats import demos
from formats.handmade import npy_bytes, npz_bytes, object_npy, steps, zip_bytes
from support.recordings import object_table

MANY = 30_000_000


def header(shape, descr="|u1"):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def arrays(observations, actions=None):
    return zip_bytes({"obs": header(observations), "acs": header(actions) if actions else npy_bytes(np.ones(8))})


def program(instructions, shape=(1, 6)):
    return zip_bytes({"arr_0": object_npy(shape, instructions)}, ZIP_DEFLATED)


def patched(content, magic, offset, layout, *numbers):
    changed = bytearray(content)
    struct.pack_into(layout, changed, content.rindex(magic) + offset, *numbers)
    return bytes(changed)


def jpeg():
    file = io.BytesIO()
    Image.new("RGB", (40, 6)).save(file, "JPEG")
    return file.getvalue()


def demo(*sensors, actions=1, count=1):
    return demos.demo(demos.brain(actions), [demos.record(*sensors)] * count)


def _huge_camera():
    camera = patched(demos.camera(np.zeros((2, 2, 3), np.uint8)), b"IHDR", 4, ">II", 50_000, 50_000)
    return patched(camera, b"IHDR", 17, ">I", zlib.crc32(camera[camera.index(b"IHDR") :][:17]))


def claims():
    small, frame = npz_bytes(steps()), np.zeros((2, 2), np.uint8)
    array = pickle.dumps(frame, 3)[2:-1]
    return {
        "shape.npz": (arrays((10**6,) * 4), "limits.file_gb"),
        "shape past any float.npz": (arrays((2**62,) * 30), "limits.file_gb"),
        "frame.npz": (arrays((8, 30_000, 30_000, 3)), "limits.frame_mb"),
        "rows.npz": (arrays((10**9, 1)), "limits.rows"),
        "episodes.npz": (arrays((10**5, 10**5, 1), (10**5, 10**5)), "limits.rows"),
        "actions.npz": (arrays((8, 1), (8, 4 * 10**7)), "limits.column_mb"),
        "header.npy": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "header"),
        "nested header.npy": (b"\x93NUMPY\x01\x00\x29\x23" + b"-" * 9000 + b"1", "header"),
        "members.npz": (patched(small, b"PK\5\6", 8, "<HH", 65535, 65535), "limits.members"),
        "table.npy": (object_npy((10**9, 6), b""), "limits.rows"),
        "payload.npz": (program(pickle.BINBYTES8 + struct.pack("<Q", 2**40)), "limits.frame_mb"),
        "marks.npz": (program(pickle.MARK * 10**6), "limits.pickle_depth"),
        "tuples.npz": (program(pickle.NONE + pickle.TUPLE1 * 10**6), "limits.pickle_depth"),
        "lists.npz": (program(pickle.EMPTY_LIST * 1000 + pickle.APPEND * 999), "limits.pickle_depth"),
        "memo.npz": (program(pickle.NONE + pickle.MEMOIZE * MANY), "limits.pickle_length"),
        "stack.npz": (program(pickle.EMPTY_LIST * MANY), "limits.pickle_length"),
        "memo among arrays.npz": (
            program((array + pickle.MEMOIZE * 150) * 10**5, (10**7, 6)),
            "limits.pickle_length",
        ),
        "keys.npz": (program(pickle.dumps(np.zeros(MANY, np.uint8), 3)), "limits.column_mb"),
        "shared keys.npy": (npy_bytes(object_table([[frame, [0] * 4000]] * 20_000)), "limits.column_mb"),
        "picture/0_1.jpeg": (patched(jpeg(), b"\xff\xc0", 5, ">HH", 65_000, 65_000), "limits.frame_mb"),
        "picture.demo": (demo(_huge_camera()), "limits.frame_mb"),
        "sensor.demo": (demo(demos.wholes(1, [2**31 - 1] * 3)), "limits.frame_mb"),
        "actions.demo": (demo(demos.sensor([1]), actions=65_000, count=5000), "limits.column_mb"),
        "steps.demo": (
            demos.framed(demos.whole(1, 1) + demos.whole(3, 2**31 - 1)).ljust(40, b"\0"),
            "limits.rows",
        ),
    }
