"""What a case must give: its plain formula on whole frames, with no table and no `Program`."""

import numpy as np

from playmill.normalize.picks import BLANK


def expected(case, picks):
    return np.stack([_observation(case, picks, position) for position in range(len(picks))])


def _observation(case, picks, position):
    frame = np.zeros(case.frame_shape, np.uint8)
    if picks.slots[position] != BLANK:
        frame[:] = picks.frames_of(picks.recordings[position]).frames[picks.slots[position]]
    if picks.hidden[position]:
        top, bottom, left, right = case.hide_box
        frame[top:bottom, left:right] = 0
    for top, bottom, left, right in case.masks:
        frame[top:bottom, left:right] = 0
    result = case.formula.plain(frame[case.rows, case.columns], case.dtype)
    return result.transpose(1, 2, 0) if case.channels_last else result
