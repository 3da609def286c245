"""The seeded cases that every back end runs. A new option of `Program` is a field here and a line in the oracle."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from playmill.normalize.picks import BLANK, ArrayFrames, Picks
from playmill.normalize.program import NO_BOX, Box, Line, Program
from support import reference

DTYPES = ("float16", "float32", "float64")
_MEAN, _STD = np.array(reference.MEAN), np.array(reference.STD)
_FRAMES_A_STORE = (3, 1, 4)


@dataclass(frozen=True)
class Formula:
    plain: Callable
    """From an (H, W, C) frame and a type to (C, H, W)."""
    channels: tuple[int, ...] | None = None
    """The source of each output channel. None keeps them all."""
    line: Callable | None = None


def _legacy_line(dtype):
    return 1 / 255, -(_MEAN.astype(dtype) / _STD.astype(dtype))


def _pong(frame, dtype):
    return (~np.isin(frame[None, ..., 0], (0, 109, 144))).astype(dtype)


TEDD = Formula(reference.tedd, (2, 1, 0), lambda _: (1 / 255 / _STD, -_MEAN / _STD))
TEDD_LEGACY = Formula(reference.tedd_legacy, line=_legacy_line)
UNIT = Formula(reference.unit, line=lambda _: (1 / 255, 0))
UNIT_WITHOUT_ALPHA = Formula(lambda frame, dtype: reference.unit(frame[..., :3], dtype), (0, 1, 2), UNIT.line)
PONG = Formula(_pong, (0,))
# Unequal weights, so that the order of the channels matters.
LUMA = Formula(lambda bgr, dtype: ((bgr @ np.array([1, 5, 2])) / 2040).astype(dtype)[None], (2, 1, 0))


@dataclass(frozen=True)
class Case:
    name: str
    formula: Formula = TEDD
    dtype: str = "float16"
    frame_shape: tuple[int, int, int] = (19, 37, 3)
    """Odd, so that the last vector of a row and the last block of threads are both part-filled."""
    rows: slice = field(default_factory=lambda: np.s_[:])
    columns: slice = field(default_factory=lambda: np.s_[:])
    hide_box: Box = NO_BOX
    masks: tuple[Box, ...] = ()
    channels_last: bool = False
    count: int = 23
    """A prime, so that the last chunk is part-filled."""
    blank_share: float = 0.2

    def __str__(self):
        return f"{self.name}-{self.dtype}"

    def program(self):
        height, width, depth = self.frame_shape
        channels = self.formula.channels or tuple(range(depth))
        every_value = np.arange(256, dtype=np.uint8)[None, :, None].repeat(depth, axis=2)
        line, table, pairs = self.formula.line, self.formula.plain(every_value, self.dtype)[:, 0], None
        if self.formula is LUMA:
            table = (np.arange(2041) / 2040).astype(self.dtype)[None]
            pairs = np.add.outer(2 * np.arange(256), 5 * np.arange(256)).astype(np.int32)
        return Program(
            frame_shape=self.frame_shape,
            rows=range(height)[self.rows],
            columns=range(width)[self.columns],
            channels=channels,
            table=table,
            line=Line(*(np.full(len(channels), part, float) for part in line(self.dtype))) if line else None,
            hide_box=self.hide_box,
            masks=self.masks,
            pairs=pairs,
            channels_last=self.channels_last,
        )

    def picks(self, seed=0):
        """Few frames and many picks, so that frames repeat. Half are hidden, also where there is no box."""
        random = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        frames = [random.integers(256, size=(n, *self.frame_shape), dtype=np.uint8) for n in _FRAMES_A_STORE]
        turn = np.arange(self.count)
        stores = random.permutation(turn % len(frames)).astype(np.int32)
        slots = random.integers(np.take(_FRAMES_A_STORE, stores)).astype(np.int32)
        slots[random.permutation(turn < self.blank_share * self.count)] = BLANK
        return Picks(lambda store: ArrayFrames(frames[store]), stores, slots, hidden=random.permutation(turn % 2 == 1))


_BOX = Box(top=4, bottom=11, left=7, right=20)

FULL_SIZE = Case("full-size", frame_shape=(270, 480, 3), hide_box=Box(215, 270, 0, 80), count=7)
CASES = [
    *(
        Case(name, formula, dtype, hide_box=_BOX)
        for name, formula in {
            "tedd": TEDD,
            "tedd-legacy": TEDD_LEGACY,
            "unit": UNIT,
            "pong": PONG,
            "luma": LUMA,
        }.items()
        for dtype in DTYPES
    ),
    FULL_SIZE,
    Case("no-box"),
    Case("one-channel", UNIT, frame_shape=(17, 33, 1), hide_box=_BOX),
    Case("one-channel-strided", UNIT, "float32", frame_shape=(17, 33, 1), columns=np.s_[1::2]),
    Case("four-channels", UNIT, frame_shape=(13, 29, 4), hide_box=_BOX),
    Case("alpha-dropped", UNIT_WITHOUT_ALPHA, "float32", frame_shape=(13, 29, 4), hide_box=_BOX),
    Case("one-pixel", frame_shape=(1, 1, 3)),
    Case("one-column", frame_shape=(301, 1, 3)),
    Case("one-whole-block", frame_shape=(16, 16, 3)),
    Case("crop", rows=np.s_[2:15], columns=np.s_[5:34], hide_box=_BOX),
    Case("crop-through-box", rows=np.s_[6:], columns=np.s_[:12], hide_box=_BOX),
    Case("crop-beside-box", rows=np.s_[12:], hide_box=_BOX),
    Case("stride", rows=np.s_[1::2], columns=np.s_[2::3], hide_box=_BOX),
    Case("flip-rows", rows=np.s_[::-1], hide_box=_BOX),
    Case("flip-columns", columns=np.s_[::-1], hide_box=_BOX),
    Case("crop-stride-and-flip", dtype="float64", rows=np.s_[17:2:-3], columns=np.s_[30:3:-2], hide_box=_BOX),
    Case("box-over-everything", hide_box=Box(0, 19, 0, 37)),
    Case("masks", rows=np.s_[::-2], hide_box=_BOX, masks=(Box(0, 3, 1, 9), Box(9, 19, 15, 37))),
    Case("channels-last", hide_box=_BOX, channels_last=True),
    Case("four-channels-last", UNIT, "float32", frame_shape=(13, 29, 4), columns=np.s_[::2], channels_last=True),
    Case("mixed-last", LUMA, columns=np.s_[3::2], masks=(_BOX,), channels_last=True),
    Case("all-blank", blank_share=1),
    Case("one-pick", count=1, blank_share=0),
]
