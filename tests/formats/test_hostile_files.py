"""Odd bytes and names that must cost no more than their own file."""

import os
import pickle

import numpy as np
import pytest

from formats import demos
from formats.claims import header, jpeg, program
from formats.handmade import npy_bytes, zip_bytes


def text(value):
    return pickle.dumps(value, 2)[2:-3]


FILES = {
    "a name that is not printable": (
        program(text("\x1b[2J\ud800") + text("x") + pickle.STACK_GLOBAL),
        ("unsafe_pickle", r"\x1b[2J\ud800.x"),
    ),
    "an array with no type": (
        program(b"cnumpy.core.multiarray\nscalar\ncnumpy.core.multiarray\n_reconstruct\n)RC\x0812345678\x86R.."),
        ("damaged", "pickle"),
    ),
    "a size that is a bool": (
        zip_bytes({"obs": header((2, True)) + bytes(2), "act": npy_bytes(np.ones(2))}),
        ("damaged", "header", "obs"),
    ),
    "an empty type": (header((2,), ()), ("damaged", "header", "arr_0")),
    "a negative count of steps": (
        demos.framed(demos.whole(1, 1) + demos.whole(3, -5)).ljust(40, b"\0"),
        ("damaged", "-5"),
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_malformed_file_is_rejected_with_its_cause(project, rejection, kind):
    content, cause = FILES[kind]
    (project.captures / "a.npz").write_bytes(content)
    rejection(*cause)


def test_a_kelvin_sign_is_not_the_k_of_a_keyboard_picture(project):
    for name in ("K1%0_0_0_0_1.jpeg", "\u212a2%0_0_0_0_2.jpeg"):
        (project.captures / name).write_bytes(jpeg())
    assert [verdict.samples for verdict in project.verdicts(min_classes=1).values()] == [1]


def test_a_misnamed_picture_is_reported_in_printable_text(project, warned):
    (project.captures / "a").mkdir()
    for name in (b"1_1.jpeg", b"2_\xff\x1b.jpeg"):
        (project.captures / "a" / os.fsdecode(name)).write_bytes(jpeg())
    assert r"2_\udcff\x1b.jpeg" in warned(min_classes=1)["lost_pictures"]
