"""What a case must give: its plain formula on whole frames, with no table and no `Program`."""

import numpy as np

from playmill.normalize.picks import BLANK
from support import reference


def expected(case, picks):
    return np.stack([_observation(case, picks, position) for position in range(len(picks))])


def from_ycgco(planes, height, width):
    """The inverse transform of H.264's Annex E, with each colour sample repeated over its four pixels."""
    high, wide = height + height % 2, width + width % 2
    light = planes[: high * wide].reshape(high, wide).astype(int)
    green, orange = planes[high * wide :].reshape(2, high // 2, -1).repeat(2, 1).repeat(2, 2).astype(int) - 128
    return np.dstack([light - green + orange, light + green, light - green - orange]).clip(0, 255)[:height, :width]


def _changed(pixels, red, down, right, mirrored, gain, luma_gain, offset):
    pixels = reference.shifted(pixels[:, ::-1] if mirrored else pixels, down, right)
    if red is not None:
        colours = pixels[..., :3].astype(np.int64)
        luma = (colours @ [77, 150, 29][:: -1 if red else 1] + 128) // 256
        pixels[..., :3] = np.clip((colours * gain + luma[..., None] * luma_gain + offset) // 4096, 0, 255)
    return pixels


def _observation(case, picks, position):
    frame = np.zeros(case.frame_shape, np.uint8)
    if picks.slots[position] != BLANK:
        stored = picks.frames_of(picks.recordings[position]).frames[picks.slots[position]]
        frame[:] = from_ycgco(stored, *frame.shape[:2]) if case.planar else stored
    if picks.hidden[position]:
        top, bottom, left, right = case.hide_box
        frame[top:bottom, left:right] = 0
    for top, bottom, left, right in case.masks:
        frame[top:bottom, left:right] = 0
    pixels = frame[case.rows, case.columns]
    if case.resize:
        pixels = reference.resized(pixels, case.resize)
    if picks.changes is not None and picks.slots[position] != BLANK:
        pixels = _changed(pixels, case.red, *picks.changes[position].tolist())
    result = case.formula.plain(pixels, case.dtype)
    return result.transpose(1, 2, 0) if case.channels_last else result
