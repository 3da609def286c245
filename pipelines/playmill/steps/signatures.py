"""Makes *signatures*: a few numbers for each step, which hardly change when a recording is resized or encoded again.

A step's hash tells whether two steps are equal, and the distance between their signatures tells how much they differ.
Ledgers keep signatures, so the formulas here must never change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import xxhash

from playmill.tables.columns import Array, starts_of
from playmill.tables.hashing import uniform


class Kind(NamedTuple):
    """What a signature is made from, and how it is stored. Only signatures of one kind can be compared."""

    name: str
    width: int
    dtype: str
    seen: int
    """How many of the numbers describe the observation. A picture's signature ends with one more, for the action."""

    def rows_in(self, content: bytes | Array) -> Array:
        """Returns the signatures that are stored in these bytes, one to a row."""
        return np.frombuffer(content, self.dtype).reshape(-1, self.width)


PICTURES, STATES = Kind("pictures", 16, "<f2", seen=15), Kind("states", 4, "<f4", seen=4)

FILMED = 0.5
"""The slack of a screen recording's pictures. A copy's steps may show the frames between the original's steps."""
EXACT_STATE = 2e-5
"""The slack of a state that has all the digits of a float32, or at least six."""

_WAVES = 12  # Finer detail than this many half waves across the picture is what resizing and codecs spoil.
_FEWEST_BANDS = 96
_CACHED_BYTES = 1 << 18
_LARGEST = 60_000  # What float16 holds.
_HALF_PRECISION_STATE = 6e-4
_DECIMALS = (2, 3, 4)
_VALUES_TO_JUDGE_BY = 4096


@dataclass(frozen=True)
class Signatures:
    """The signatures of many episodes, laid end to end. Zeros stand for an observation that is unknown."""

    kind: Kind
    rows: Array
    starts: Array
    """The row at which each episode starts, and then the number of rows."""
    slack: Array
    """How far a step of each episode may lie from its copy. For a state that is a distance, which comes from how its
    numbers were rounded. For pictures it is a share of the motion around the step."""

    @classmethod
    def of(cls, kind: Kind, episodes: Sequence[Array], slack: Sequence[float] | Array) -> Self:
        rows = np.concatenate([kind.rows_in(b""), *episodes])
        return cls(kind, rows, starts_of([len(each) for each in episodes]), np.array(slack, np.float64))

    def __len__(self) -> int:
        return len(self.slack)

    def __getitem__(self, episode: int) -> Array:
        return self.rows[self.starts[episode] : self.starts[episode + 1]]

    def seen_at(self, places: Array) -> Array:
        """Returns the numbers that describe the observation in each of these rows. A row past the end is the last."""
        return self.rows.take(places, axis=0, mode="clip").astype(np.float32)[:, : self.kind.seen]

    def followed_by(self, others: "Signatures") -> "Signatures":
        if not len(self) or not len(others):
            return self if len(self) else others
        starts = np.append(self.starts[:-1], self.starts[-1] + others.starts)
        return Signatures(self.kind, np.vstack([self.rows, others.rows]), starts, np.append(self.slack, others.slack))


def picture_signatures(frames: Array) -> Array:
    """Returns the `PICTURES.seen` numbers of each of the (n, H, W, C) frames, in the units of their pixels.

    Each number is a fixed mixture of the picture's coarse cosine waves. Those are measured across the whole picture,
    so its size does not matter. Nor do its mean brightness, or whether it is RGB or BGR.
    """
    step = max(1, _CACHED_BYTES // frames[0].nbytes)
    return np.concatenate([_of_a_few(frames[start : start + step]) for start in range(0, len(frames), step)])


@np.errstate(all="ignore")  # Pictures of floats may hold any number.
def _of_a_few(frames: Array) -> Array:
    count, height, width, depth = frames.shape
    lines, tall = frames.reshape(count, height, width * depth), max(1, height // _FEWEST_BANDS)
    if tall > 1:  # Adding lines up is far quicker than making floats of them all.
        whole, wider = height // tall * tall, np.uint16 if frames.dtype == np.uint8 and tall <= 257 else np.float32
        bands = lines[:, :whole].reshape(count, -1, tall, width * depth).sum(axis=2, dtype=wider)
        lines = np.concatenate([bands, lines[:, whole:].sum(axis=1, dtype=wider, keepdims=True)], axis=1)
    # Each frame is multiplied alone, so that its signature does not depend on the frames beside it.
    waves = _down(height, tall) @ lines.astype(np.float32) @ _across(width, depth)
    mixed = (waves.reshape(count, 1, -1) @ _wave_mixture())[:, 0]
    return as_stored(mixed, PICTURES)


@np.errstate(all="ignore")
def state_signatures(vectors: Array) -> Array:
    """Returns a signature of each of the (n, D) vectors.

    Large entries count by their logarithm, so that a counter or a far position does not drown the others.
    """
    return as_stored(np.arcsinh(vectors, dtype=np.float32) @ mixture(vectors.shape[1], STATES.width), STATES)


@np.errstate(all="ignore")
def action_signatures(actions: Array, controls: Sequence[str]) -> Array:
    """Returns one number for each of the (n, D) actions. A small change of a continuous control changes it little."""
    return np.asarray(np.arcsinh(actions, dtype=np.float64) @ weights_of(controls))


def weights_of(names: Sequence[str]) -> Array:
    """Returns a number from 1 to 2 for each control or class, which depends only on its name."""
    return 1 + np.array([xxhash.xxh3_64_intdigest(name.encode(errors="replace")) for name in names], np.uint64) / 2**64


@np.errstate(all="ignore")
def state_slack(vectors: Array) -> float:
    """Returns how far rounding may have moved the signatures of these vectors, going by the digits that they have."""
    some = vectors[:: max(1, vectors.size // _VALUES_TO_JUDGE_BY)].astype(np.float64).ravel()
    some = some[np.isfinite(some)]
    # Whole numbers, halves and tenths are more likely to be exact than to be rounded.
    for decimals in (1, *_DECIMALS):
        scaled = some * 10**decimals
        if (abs(scaled - scaled.round()) <= 2e-7 * abs(scaled)).all():
            return 10.0**-decimals if decimals in _DECIMALS else EXACT_STATE
    return _HALF_PRECISION_STATE if (some.astype(np.float16) == some).all() else EXACT_STATE


def as_stored(signatures: Array, kind: Kind) -> Array:
    return np.asarray(np.nan_to_num(signatures).clip(-_LARGEST, _LARGEST), kind.dtype)


@lru_cache(16)
def mixture(inputs: int, outputs: int) -> Array:
    """Returns a fixed random matrix whose columns are at right angles, or else whose rows are."""
    draws = uniform(np.arange(inputs * outputs, dtype=np.uint64), "signature", 0).reshape(inputs, outputs)
    weights = np.linalg.qr(draws - 0.5 if inputs >= outputs else draws.T - 0.5)
    # Independent directions lose the least. The signs are fixed, since LAPACK may choose either.
    directions = weights.Q * np.sign(np.diag(weights.R))
    directions = directions if inputs >= outputs else directions.T * np.sqrt(outputs / inputs)
    return np.asarray(directions, np.float32)


def _cosines(length: int) -> Array:
    """Returns a row for each wave, with its mean over each of `length` pixels, divided by `length`."""
    waves, centres = np.arange(_WAVES)[:, None], (np.arange(length) + 0.5) / length
    cosines = np.cos(np.pi * waves * centres) * np.sinc(waves / (2 * length)) * np.where(waves, np.sqrt(2), 1)
    return np.asarray(cosines / length)


@lru_cache(16)
def _down(height: int, tall: int) -> Array:
    """Returns the weight of each band of `tall` lines in each wave. If `tall` is over 1, a last band has the rest."""
    cosines, whole = _cosines(height), height // tall * tall
    rest = cosines[:, whole:].sum(axis=1, keepdims=True) / max(1, height - whole)
    bands = cosines[:, :whole].reshape(_WAVES, -1, tall).mean(axis=2)
    return np.asarray(np.hstack([bands, rest]) if tall > 1 else bands, np.float32)


@lru_cache(16)
def _across(width: int, depth: int) -> Array:
    """Returns the weight of each value of a line in each wave. Green counts twice, as codecs keep it best."""
    colours = np.array([0.25, 0.5, 0.25]) if depth == 3 else np.full(depth, 1 / depth)
    return np.asarray(np.kron(_cosines(width).T, colours[:, None]), np.float32)


@lru_cache(1)
def _wave_mixture() -> Array:
    """Mixes the waves into a signature. Fine ones count more, since they show sprites and not a codec's tint."""
    fineness = np.hypot(*np.indices((_WAVES, _WAVES))).reshape(-1, 1)
    return np.asarray(_WAVES * mixture(_WAVES**2, PICTURES.seen) * np.sqrt(fineness / fineness.mean()), np.float32)
