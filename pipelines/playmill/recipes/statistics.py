"""Measures, in one pass, the mean and the standard deviation that a recipe takes from the train split."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from playmill.model.schema import Schema, Stream, Tensor
from playmill.normalize.picks import Picks
from playmill.normalize.program import Program
from playmill.recipes.builtin import WeightedSum
from playmill.recipes.record import RecipeRecord, Statistics
from playmill.recipes.resolve import for_images, scale_of, stored_frames
from playmill.recipes.transforms import image_transform
from playmill.runtime.progress import Advance
from playmill.tables.columns import Array


def measure(
    record: RecipeRecord, schema: Schema, tensor: Stream, picks: Picks, counts: Array, advance: Advance
) -> Statistics:
    """Returns the mean and std of each channel or vector entry of one input, after its recipe's geometry and scale.

    `record` is that input's recipe. `picks` lists each distinct observation once, and `counts` says how many times each
    counts.
    """
    chosen = record.own
    assert chosen
    times, over = scale_of(chosen, tensor)
    if tensor.is_image:
        recipe = replace(for_images(chosen, tensor, None), formula=lambda x, _: x)
        # Grey is measured as the weighted sum of its channels, which is a whole number.
        parts = recipe.mix.total if isinstance(recipe.mix, WeightedSum) else 1
        dtype = np.min_scalar_type(255 * parts) if tensor.dtype == "uint8" else np.dtype(float)
        how, over = image_transform(recipe, stored_frames(record, tensor, schema), dtype).how, over * parts
        if isinstance(how, Program):
            means, variances = _of_whole_numbers(how, picks, counts, advance)
        else:
            means, variances = _of_floats(map(how, _blocks(tensor, picks, advance)), counts)
    else:
        means, variances = _of_floats(_blocks(tensor, picks, advance), counts)
    scale = Fraction(times) / Fraction(over)
    # The population's deviation about the measured mean, even where the recipe's `mean` is a number.
    return Statistics(
        mean=tuple(float(mean * scale) for mean in means),
        std=tuple(math.sqrt(variance * scale**2) for variance in variances),
    )


def _blocks(tensor: Tensor, picks: Picks, advance: Advance) -> Iterator[Array]:
    for block in picks.copies(tensor.shape, tensor.dtype):
        yield block
        advance(len(block))


def _of_whole_numbers(
    program: Program, picks: Picks, counts: Array, advance: Advance
) -> tuple[list[Fraction], list[Fraction]]:
    """Returns the exact mean and variance of each channel that `program` gives. Frame i counts `counts[i]` times."""
    from playmill.normalize.cpu import CpuBackend
    from playmill.normalize.cpu_kernel import sums

    channels, pixels = program.shape[0], math.prod(program.shape[1:])
    totals, start = np.zeros(2 * channels, object), 0
    for chunk in CpuBackend(program).stream(picks):
        by_frame = sums(chunk.reshape(-1, pixels)).reshape(len(chunk), -1)
        totals += counts[start : start + len(chunk)].astype(object) @ by_frame.astype(object)
        start += len(chunk)
        advance(len(chunk))
    values = int(counts.sum()) * pixels
    means = [Fraction(total, values) for total in totals[::2]]
    return means, [Fraction(squares, values) - mean**2 for squares, mean in zip(totals[1::2], means, strict=True)]


def _of_floats(blocks: Iterable[Array], counts: Array) -> tuple[list[Fraction], list[Fraction]]:
    """Returns the mean and variance of each channel (axis 1) over all blocks. Observation i counts `counts[i]` times.

    Blocks are joined by Chan's formula. The first value is subtracted from all, so a constant has a variance of exactly
    0.
    """
    origin, seen, start = None, 0, 0
    mean = spread = np.zeros(1)
    for block in blocks:
        values = block.astype(np.float64).reshape(len(block), block.shape[1], -1)
        origin = values[0, :, :1].copy() if origin is None else origin
        values -= origin
        weights = counts[start : start + len(block), None]
        added = int(weights.sum()) * values.shape[2]
        own_mean = (values.sum(axis=2) * weights).sum(axis=0) / added
        own_spread = (((values - own_mean[:, None]) ** 2).sum(axis=2) * weights).sum(axis=0)
        spread = spread + own_spread + (own_mean - mean) ** 2 * (seen * added / (seen + added))
        mean = mean + (own_mean - mean) * (added / (seen + added))
        seen, start = seen + added, start + len(block)
    assert origin is not None
    return list(map(Fraction, mean + origin[:, 0])), list(map(Fraction, spread / seen))
