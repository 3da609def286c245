"""The seeded cases that every back end runs. A new option of `Program` is a field here and a line in the oracle."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from playmill.normalize.picks import BLANK, ArrayFrames, Picks, changes_of
from playmill.normalize.program import NO_BOX, Box, ChannelIndex, LinearMap, Program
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
PIXELS = Formula(lambda frame, dtype: frame.transpose(2, 0, 1).astype(dtype), line=lambda _: (1, 0))
PONG = Formula(_pong, (0,))
# Unequal weights, so that the order of the channels matters.
LUMA = Formula(lambda bgr, dtype: ((bgr @ np.array([3, 5, 2])) / 2550).astype(dtype)[None], (2, 1, 0))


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
    resize: tuple[int, int] | None = None
    red: int | None = None
    augment: dict = field(default_factory=dict)
    """The most of each change, by its name in `Augment`."""
    count: int = 23
    """A prime, so that the last chunk is part-filled."""
    blank_share: float = 0.2
    planar: bool = False

    def __str__(self):
        return f"{self.name}-{self.dtype}"

    def program(self):
        height, width, depth = self.frame_shape
        channels = self.formula.channels or tuple(range(depth))
        every_value = np.arange(256, dtype=np.uint8)[None, :, None].repeat(depth, axis=2)
        line, table, pairs = self.formula.line, self.formula.plain(every_value, self.dtype)[:, 0], None
        if self.formula is LUMA:
            table = (np.arange(2551) / 2550).astype(self.dtype)[None]
            pairs = ChannelIndex(np.add.outer(2 * np.arange(256), 5 * np.arange(256)).astype(np.int32), 3)
        return Program(
            frame_shape=self.frame_shape,
            rows=range(height)[self.rows],
            columns=range(width)[self.columns],
            channels=channels,
            table=table,
            line=LinearMap(*(np.full(len(channels), part, float) for part in line(self.dtype))) if line else None,
            hide_box=self.hide_box,
            masks=self.masks,
            pairs=pairs,
            channels_last=self.channels_last,
            resize=self.resize,
            red=self.red,
        )

    def picks(self, seed=0):
        """Few frames and many picks, so that frames repeat. Half are hidden, also where there is no box."""
        random = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        height, width, _ = self.frame_shape
        shape = ((height + height % 2) * (width + width % 2) * 3 // 2,) if self.planar else self.frame_shape
        frames = [random.integers(256, size=(n, *shape), dtype=np.uint8) for n in _FRAMES_A_STORE]
        turn = np.arange(self.count)
        stores = random.permutation(turn % len(frames)).astype(np.int32)
        slots = random.integers(np.take(_FRAMES_A_STORE, stores)).astype(np.int32)
        slots[random.permutation(turn < self.blank_share * self.count)] = BLANK
        hidden = random.permutation(turn % 2 == 1)
        return Picks(
            lambda store: ArrayFrames(frames[store]), stores, slots, hidden, self._changes(random), self.planar
        )

    def _changes(self, random):
        if not self.augment:
            return None
        shift, flip = self.augment.get("shift", 0), self.augment.get("flip", 0)
        down, right = random.integers(-shift, shift + 1, (2, self.count))
        factors = (
            1 + self.augment.get(name, 0) * random.uniform(-1, 1, self.count)
            for name in ("brightness", "contrast", "saturation")
        )
        return changes_of(down, right, random.random(self.count) < flip, *factors)


_BOX = Box(top=4, bottom=11, left=7, right=20)
_EVERY_CHANGE = {"shift": 3, "flip": 0.5, "brightness": 0.4, "contrast": 0.4, "saturation": 0.8}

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
    Case("crop-stride-and-flip", dtype="float64", rows=np.s_[17:2:-3], columns=np.s_[4:31:2], hide_box=_BOX),
    Case("box-over-everything", hide_box=Box(0, 19, 0, 37)),
    Case("masks", rows=np.s_[::-2], hide_box=_BOX, masks=(Box(0, 3, 1, 9), Box(9, 19, 15, 37))),
    Case("channels-last", hide_box=_BOX, channels_last=True),
    Case("four-channels-last", UNIT, "float32", frame_shape=(13, 29, 4), columns=np.s_[::2], channels_last=True),
    Case("mixed-last", LUMA, columns=np.s_[3::2], masks=(_BOX,), channels_last=True),
    Case("bytes", PIXELS, "uint8", hide_box=_BOX),
    Case("shrunk", resize=(7, 11), hide_box=_BOX),
    Case("halved", PIXELS, "uint8", frame_shape=(18, 38, 3), resize=(9, 19)),
    Case("a-third", PIXELS, "uint8", frame_shape=(18, 39, 3), resize=(6, 13)),
    Case("to-one-pixel", resize=(1, 1)),
    Case("to-the-same-size", resize=(19, 37), hide_box=_BOX),
    Case("enlarged", resize=(45, 74), hide_box=_BOX),
    Case("taller-and-narrower", dtype="float64", resize=(23, 8), channels_last=True),
    Case("only-narrower", resize=(19, 20)),
    Case("past-float32", PIXELS, "uint8", frame_shape=(211, 317, 3), resize=(84, 84), count=5),
    Case("at-the-end-of-float32", PIXELS, "uint8", frame_shape=(127, 129, 3), resize=(100, 100), count=5),
    *(Case(f"resized-{n}-channels", UNIT, frame_shape=(13, 29, n), resize=(5, 12)) for n in (1, 2, 4, 5, 9)),
    Case("resized-crop", LUMA, rows=np.s_[17:2:-1], columns=np.s_[3::2], masks=(_BOX,), resize=(6, 10)),
    *(Case(name, red=2, augment={name: most}, hide_box=_BOX) for name, most in _EVERY_CHANGE.items()),
    Case("shifted-out-of-sight", augment={"shift": 50, "flip": 0.5}),
    Case("strongest-colours", PIXELS, "uint8", red=0, augment={"brightness": 1, "contrast": 1, "saturation": 1}),
    Case("every-change", red=2, resize=(12, 17), masks=(_BOX,), augment=_EVERY_CHANGE),
    Case("every-change-mixed", LUMA, red=2, columns=np.s_[::2], augment=_EVERY_CHANGE),
    Case("every-change-with-alpha", UNIT_WITHOUT_ALPHA, frame_shape=(13, 29, 4), red=0, augment=_EVERY_CHANGE),
    Case("every-change-without-colours", UNIT, frame_shape=(17, 33, 1), resize=(8, 9), augment=_EVERY_CHANGE),
    Case("planar", planar=True, hide_box=_BOX),
    Case("planar-whole-rows", PIXELS, "uint8", frame_shape=(16, 32, 3), planar=True),
    Case("planar-cropped", planar=True, rows=np.s_[17:2:-3], columns=np.s_[5::2], channels_last=True),
    Case("planar-every-change", planar=True, red=2, resize=(12, 17), masks=(_BOX,), augment=_EVERY_CHANGE),
    Case("all-blank", blank_share=1),
    Case("one-pick", count=1, blank_share=0),
]
