import ast
import gc
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import current_thread

import numpy as np
import pytest

from playmill.formats.containers.npz import read_header
from playmill.tables.npy import ColumnFiles


@contextmanager
def interrupting_the_parser(interrupt):
    """As a finaliser does, when Python 3.11 collects in the middle of a parse."""

    def on_collection(phase, _):
        if phase == "start" and current_thread() is ours and sys._getframe(1).f_code is ast.parse.__code__:
            interrupt()

    ours, usual = current_thread(), gc.get_threshold()
    gc.callbacks.append(on_collection)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.remove(on_collection)


def shape_of_a_column(path):
    return ColumnFiles(path.parent)[path.stem].shape


def shape_of_a_recorded_array(path):
    with path.open("rb") as stream:
        return read_header(stream, path.name)[0]


@pytest.mark.parametrize("shape_of", [shape_of_a_column, shape_of_a_recorded_array])
def test_a_header_is_read_while_another_thread_is_in_the_middle_of_one(tmp_path, shape_of):
    np.save(path := tmp_path / "column.npy", np.zeros((3, 2), np.uint64))
    others = []

    def read_on_another_thread():
        others.append(pool.submit(shape_of, path))
        wait(others, timeout=0.02)

    with ThreadPoolExecutor(1) as pool, interrupting_the_parser(read_on_another_thread):
        shape = shape_of(path)
    assert {shape, *(other.result() for other in others)} == {(3, 2)}
