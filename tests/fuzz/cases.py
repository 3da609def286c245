"""For each parser, a function from a random source to mutated files, by name."""

import io
import os
import pickle
import re
from functools import cache, partial
from zipfile import ZIP_DEFLATED, ZIP_STORED

import numpy as np
from PIL import Image

from formats import demos
from formats.handmade import alphacats, npy_bytes, object_npy, pickled_npy, steps, zip_bytes
from fuzz import mutations
from support.recordings import object_table, tedd_rows

_ROWS = tedd_rows(0, count=3, shape=(2, 12, 3))
_TABLES = [
    object_table(_ROWS),
    object_table([[*row[:5], list(row[5])] for row in _ROWS]),
    object_table([[_ROWS[0][0][..., 0], keys] for keys in np.eye(3, dtype=int).tolist()] * 2),
]
_PICKLES = [
    (table.shape, mutations.instructions(pickle.dumps(table, protocol)))
    for table in _TABLES
    for protocol in (2, 3, 4, 5)
]
_SEEN, _LABELS, _ENDS = steps(6, (4, 4, 3))["observations"], np.arange(6) % 3, np.arange(6) == 2
_LAYOUTS = [
    steps(6, (4, 4, 3)) | {"rewards": np.ones(6), "terminals": _ENDS},
    {"actions": _LABELS, "obs": np.asfortranarray(np.eye(6)), "episode_starts": _ENDS},
    {"obs": _SEEN, "acts": _LABELS[:4], "indices": np.array([2]), "terminal": _ENDS[1:3], "rews": np.ones(4)},
    {"obs_old": _SEEN, "act": _LABELS, "obs_new": np.roll(_SEEN, -1, 0)},
    {"image": _SEEN, "action": np.eye(3)[_LABELS], "discount": np.ones(6)},
    {"obs": np.ones((2, 3, 4)), "acs": np.ones((2, 3, 2)), "rews": np.ones((2, 3))},
    {name: array.ravel() for name, array in alphacats(2).items()},
]
_ARCHIVES = [{name: npy_bytes(array) for name, array in layout.items()} for layout in _LAYOUTS]
_ARCHIVES += [{"arr_0": pickled_npy(table, 3)} for table in _TABLES[::2]]
_EYES = demos.sensor([1, 2, 3])
_AGENTS = [
    (demos.brain(2, [3]), demos.record(_EYES, demos.sensor(np.ones((2, 2, 1))), continuous=[0, 1], discrete=[2])),
    (demos.brain(0, [3]), demos.record(demos.camera(_SEEN[0]), _EYES, discrete=[1], reward=1)),
    (demos.brain(1), demos.record(demos.camera(_SEEN[0], (1, 4, 4), [0, 0, 0]), continuous=[1])),
    (demos.old_brain([2], is_continuous=False), demos.record(demos.camera(np.dstack(_SEEN[:2])), old=[1])),
]
_NAMES = ("{}_{}.jpeg", "K{}%0_1_2_3_{}.jpeg", "C{}%" + "0.5,-1,1e-05_" * 4 + "0,-1.0,{}.JPG")
_TOKENS = (*"KCkc%_,.-+e09 \n\x1b[٣\u212a\udcff", "9" * 45, "9" * 170, "e99", "nan", ".jpeg")


def _repeatedly(draw, mutate, value):
    for _ in range(draw.choice((1, 1, 1, 2, 4))):
        value = mutate(draw, value)
    return value


def _pickle(draw):
    shape, program = draw.choice(_PICKLES)
    program = _repeatedly(draw, partial(mutations.of_list, new=partial(mutations.instruction, draw)), program)
    return {"a.npy": object_npy(shape, b"".join(program))}


def _zip(draw):
    """Members are changed before they are zipped, so that their CRCs hold."""
    members, target = dict(draw.choice(_ARCHIVES)), draw.choice(("member", "member", "members", "zip", "bytes"))
    if target == "member":
        name = draw.choice(list(members))
        members[name] = _repeatedly(draw, mutations.of_npy, members[name])
        if name == "arr_0" and draw.random() < 0.5:
            return {"a.npy": members[name]}
    if target == "members":
        donors = list(draw.choice(_ARCHIVES).items())
        members = dict(mutations.of_list(draw, list(members.items()), lambda _: draw.choice(donors)))
    compression = draw.choice((ZIP_STORED, ZIP_DEFLATED))
    content = zip_bytes(members, compression, descriptors=draw.random() < 0.3, zip64=draw.random() < 0.5)
    if target in ("zip", "bytes"):
        content = _repeatedly(draw, mutations.of_zip if target == "zip" else mutations.of_bytes, content)
    return {"a.npz": content}


def _cut_zip(draw):
    return {name: content[: draw.randint(len(content) // 2, len(content))] for name, content in _zip(draw).items()}


def _demo(draw):
    brain, record = draw.choice(_AGENTS)
    records, target = [record] * 4, draw.choice(("brain", "every record", "one record", "bytes"))
    if target == "brain":
        brain = _repeatedly(draw, mutations.of_message, brain)
    if target == "every record":
        records = [_repeatedly(draw, mutations.of_message, record)] * 4
    if target == "one record":
        records = mutations.of_list(draw, records, partial(mutations.of_message, draw))
    content = demos.demo(brain, records, crashed=draw.random() < 0.3)
    return {"a.demo": _repeatedly(draw, mutations.of_bytes, content) if target == "bytes" else content}


@cache
def _strip():
    file = io.BytesIO()
    Image.fromarray(np.hstack(_SEEN[:5])).save(file, "JPEG")
    return file.getvalue()


def _jpeg_names(draw):
    files, pattern = {}, draw.choice(_NAMES)
    for number in range(draw.randint(1, 3)):
        tokens = re.findall(r"\d+|\.j\w+|.", pattern.format(number, number), re.IGNORECASE)
        name = "".join(_repeatedly(draw, partial(mutations.of_list, new=lambda _: draw.choice(_TOKENS)), tokens))
        if len(os.fsencode(name)) < 250 and name.strip("."):
            files[name] = mutations.of_bytes(draw, _strip()) if draw.random() < 0.2 else _strip()
    return files | {pattern.format(7, 3): _strip()} if draw.random() < 0.8 else files


PARSERS = {"pickle": _pickle, "zip": _zip, "zip-salvage": _cut_zip, "demo": _demo, "jpeg-names": _jpeg_names}
