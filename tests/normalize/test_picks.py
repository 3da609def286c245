from dataclasses import replace

import numpy as np

from playmill.normalize.picks import BLANK, ArrayFrames, Picks

STORES = [np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[5.0, 6.0]])]
PICKS = Picks(
    lambda recording: ArrayFrames(STORES[recording]),
    recordings=np.array([1, 0, 1, 0, 0], np.int32),
    slots=np.array([0, 1, BLANK, 0, 1], np.int32),
    hidden=np.zeros(5, bool),
)


def test_gather_copies_in_order_with_zeros_for_blanks():
    assert PICKS.gather(np.full((5, 2), np.nan)).tolist() == [[5, 6], [3, 4], [0, 0], [1, 2], [3, 4]]


def test_each_store_is_opened_once():
    opened = []
    positions = [each.tolist() for _, each in replace(PICKS, frames_of=opened.append).by_recording()]
    assert (opened, positions) == ([0, 1], [[1, 3, 4], [0, 2]])
