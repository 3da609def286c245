"""Follows a match from one piece of a video to all of it, and times it to a fraction of a step."""

from typing import NamedTuple

import numpy as np

from playmill.tables.columns import Array
from playmill.timed import inverse
from playmill.timed.search import place_by_model
from playmill.timed.signals import Inputs, Pictures

BLOCK_STEPS = 20
"""Evidence is added up in blocks of this many steps, which count as independent."""
MOST_DRIFT = 0.002
"""A clock that gains or loses more than this is no clock's fault: the frame rate is false."""
_USUAL_DRIFT = 0.0008
_PHASES, _REACH = 4, 9
_LAGS = np.arange(-_REACH * _PHASES, _REACH * _PHASES + 1) / _PHASES
"""The lags at which a line is tried, in steps."""
_RESAMPLES = 100


class Line(NamedTuple):
    """Gives the log's time for each time in the video."""

    start: float
    speed: float

    def at(self, seconds: float) -> float:
        return self.start + self.speed * seconds

    def turned(self, speed: float, pivot: float) -> "Line":
        return Line(self.at(pivot) - speed * pivot, speed)


class Track(NamedTuple):
    line: Line
    """Where the controls agree best with the pictures."""
    error: float
    """A likely bound on the error that its speed causes, in seconds, at the worse end of the video."""
    weights: Array
    """The inverse model."""
    predicted: dict[range, Array]
    """Its predictions for the sampled pieces, each made without the steps that it is for."""


def track(pictures: Pictures, inputs: Inputs, anchor: range, line: Line) -> Track:
    """Returns the best line through the whole video, starting from a `line` that is right for the piece `anchor`."""
    found = _refined(pictures, inputs, [anchor], line)
    if len(pictures.sample) > 1:
        found = _refined(pictures, inputs, list(pictures.sample), _extended(pictures, inputs, anchor, found))
    return found


def controls_at(inputs: Inputs, line: Line, step: float, piece: range, margin: float = 0) -> Array:
    """Returns the controls that `line` pairs with a piece, from `margin` steps before it to as many after."""
    return inputs.of(line.at((piece.start - margin) * step), line.speed * step, len(piece) + 2 * int(margin + 0.99))


def in_blocks(values: Array) -> Array:
    return np.add.reduceat(values, np.arange(0, len(values), BLOCK_STEPS))


def redrawn(blocks: int) -> Array:
    """Returns rows of weights that draw the blocks at random, again and again, for a bootstrap."""
    return np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)


def _extended(pictures: Pictures, inputs: Inputs, anchor: range, found: Track) -> Line:
    """Places each sampled piece by the anchor's model, and returns the line from the anchor that most lie on."""
    line, step = found.line, pictures.step
    pivot = (anchor.start + anchor.stop) / 2 * step
    distances, offsets, scores = [], [], []
    for piece in (each for each in pictures.sample if each != anchor):
        expected, distance = line.at(piece.start * step), (piece.start + piece.stop) / 2 * step - pivot
        reach = 2 * MOST_DRIFT * abs(distance) + 0.3
        predicted = pictures.sample[piece] @ found.weights
        (start, score), chance = place_by_model(
            predicted, inputs, step * line.speed, expected - reach, expected + reach
        )
        if score > chance + 0.5:
            distances.append(distance)
            offsets.append(start - expected)
            scores.append(score)
    if not scores:
        return line
    gains = np.divide(offsets, distances)
    are_on = np.abs(gains[:, None] * distances - offsets) < 3 * step
    best = are_on[int(np.argmax(are_on @ scores))]
    gain = np.average(gains[best], weights=np.square(distances)[best])
    return line.turned(line.speed + float(gain), pivot)


def _refined(pictures: Pictures, inputs: Inputs, pieces: list[range], line: Line) -> Track:
    """Fits the model along `line`, and moves the line to where the model's predictions agree best with the log.

    `pieces` are one of the sampled pieces, or all of them.
    The errors come from doing so again and again with the blocks of evidence drawn at random: a bootstrap.
    """
    step = pictures.step
    features = pictures.stacked if len(pieces) > 1 else pictures.sample[pieces[0]]
    controls = np.vstack([controls_at(inputs, line, step, piece) for piece in pieces])
    stops = np.cumsum([len(piece) for piece in pieces])
    predicted = dict(zip(pieces, np.split(inverse.predict_unseen(features, controls), stops[:-1]), strict=True))
    smooth, sharp = np.concatenate([_agreement(inputs, line, step, *each) for each in predicted.items()], 1)
    times = np.concatenate([(np.array(piece[::BLOCK_STEPS]) + BLOCK_STEPS / 2) * step for piece in pieces])
    pivot = float(np.average(times, weights=smooth.std(1) + 1e-9))

    arm = (times - pivot) / max(np.abs(times - pivot).max(), step)
    shifts, tilts = (each.ravel() for each in np.meshgrid(np.arange(-2, 2.1, 0.25), np.arange(-6, 6.1, 0.125)))
    fits = _at_lags(smooth + 2 * sharp, shifts + arm[:, None] * tilts)
    gains = -tilts[(redrawn(len(times)) @ fits).argmax(1)] * step * line.speed / max(np.abs(times - pivot).max(), step)
    speed, speed_error = _believed(line.speed + gains)

    tilt = (line.speed - speed) / line.speed * (times - pivot) / step
    peak = _LAGS[(_at_lags(smooth, _LAGS + tilt[:, None]).sum(0) - 1e-6 * np.abs(_LAGS)).argmax()]
    line, seconds = line.turned(speed, pivot), step * speed
    ends = np.clip([(edge - line.start) / speed for edge in (inputs.start, inputs.stop)], 0, pictures.seconds)
    return Track(
        Line(line.start - float(peak) * seconds, speed),
        float(speed_error * np.abs(ends - pivot).max()),
        inverse.fit(features, controls),
        predicted,
    )


def _agreement(inputs: Inputs, line: Line, step: float, piece: range, predicted: Array) -> Array:
    """Returns how well each block's predictions agree with the controls at each of `_LAGS` before: smooth and sharp."""
    sums = np.zeros((2, len(piece), len(_LAGS)), np.float32)
    for phase in range(_PHASES):
        controls = controls_at(inputs, line, step, piece, _REACH - phase / _PHASES)
        pairs = (predicted, controls), (inverse.sharpened(predicted), inverse.sharpened(controls))
        for total, (ours, theirs) in zip(sums, pairs, strict=True):
            for skipped, column in enumerate(range(len(_LAGS) - 1 - phase, -1, -_PHASES)):
                total[:, column] = np.einsum("tc,tc->t", ours, theirs[skipped : skipped + len(piece)])
    return np.stack([in_blocks(each) for each in sums])


def _at_lags(agreement: Array, lags: Array) -> Array:
    return np.stack([np.interp(wanted, _LAGS, block) for block, wanted in zip(agreement, lags, strict=True)])


def _believed(speeds: Array) -> tuple[float, float]:
    """Returns the speed to believe, given the bootstrap's, and its error. If they disagree, it is nearer to 1."""
    drift, spread = float(np.mean(speeds)) - 1, float(np.std(speeds))
    if abs(drift) > _USUAL_DRIFT + 3 * spread:
        return 1 + drift, spread
    trust = _USUAL_DRIFT**2 / (_USUAL_DRIFT**2 + spread**2)
    return 1 + trust * drift, float(np.hypot(trust**0.5 * spread, (1 - trust) * drift / 2))
