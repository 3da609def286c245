"""Scores a model on a split, beside what guessing would score."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from playmill.loading.dataset import Dataset
from playmill.model.names import ACTION, BRANCHES, EPISODE, INDEX, LABEL, RECORDING
from playmill.quality.balance import steps_and_repeats
from playmill.tables.columns import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """What `evaluate` returns. A score that does not apply is None."""

    samples: int
    accuracy: float | None = None
    """With several branches, the share of samples in which all are right."""
    commonest_share: float | None = None
    """The accuracy of always giving the commonest answer."""
    copycat: float | None = None
    """The accuracy of repeating the last label, over the samples that have one before them."""
    recall: dict[str, float] | None = None
    """By class name, for the classes that the data has."""
    confusion: Array | None = field(default=None, repr=False)
    """Counts, with a row for each true label and a column for each predicted one."""
    mse: float | None = None


def evaluate(predict: Callable[[dict[str, Any]], Any], data: Dataset, *, batch_size: int = 64) -> Evaluation:
    """Score `predict`, which takes a batch as `data.batches` gives it.

    It returns a label or a row of scores for each sample, or the continuous actions. Where a dataset has several
    kinds of target, it returns a dict of any of "label", "action" and "branches".
    """
    pairs: dict[str, list[tuple[Array, Array]]] = {}
    for batch in data.batches(batch_size):
        truths = {name: batch[name].copy() for name in (LABEL, ACTION, BRANCHES) if name in batch}
        for name, guess in _named(predict(batch), truths).items():
            pairs.setdefault(name, []).append((truths[name], _fitted(name, guess, truths[name])))
    result = Evaluation(samples=len(data))
    for name, parts in pairs.items():
        truth, guess = map(np.concatenate, zip(*parts, strict=True))
        if name == ACTION:
            result = replace(result, mse=float(((truth.astype(np.float64) - guess) ** 2).mean()))
            continue
        right = (truth == guess).reshape(len(truth), -1).all(axis=1)
        commonest = np.unique(truth, axis=0, return_counts=True)[1].max()
        result = replace(result, accuracy=float(right.mean()), commonest_share=float(commonest / len(truth)))
        if name == LABEL:
            result = _with_classes(result, truth, guess.astype(np.int64), data.class_names)
            result = replace(result, copycat=_copycat(data))
    return result


def _copycat(data: Dataset) -> float | None:
    table = data.labels.sort_values([RECORDING, INDEX])
    episodes = table.groupby([RECORDING, EPISODE]).ngroup().to_numpy()
    steps, repeats = steps_and_repeats(table[LABEL].to_numpy(), episodes, table[INDEX].to_numpy())
    return float(repeats.sum() / steps.sum()) if steps.any() else None


def _named(prediction: Any, truths: Mapping[str, Array]) -> Mapping[str, Any]:
    if not truths:
        raise ValueError("evaluate needs a dataset with label, action or branches.")
    named = prediction if isinstance(prediction, Mapping) else dict.fromkeys(list(truths)[:1], prediction)
    if not named or not named.keys() <= truths.keys() or (named is not prediction and len(truths) > 1):
        raise ValueError(f"predict must return a dict with some of the keys {', '.join(truths)}.")
    return named


def _fitted(name: str, guess: Any, truth: Array) -> Array:
    values = np.array(guess.tolist() if hasattr(guess, "tolist") else guess)  # Also for tensors on a GPU.
    if values.dtype.kind not in "biuf":
        raise ValueError(f"predict gave {values.dtype} for {name}. Return numbers, such as positions in class_names.")
    if name != ACTION and np.isnan(values).any():  # argmax would take a NaN for the best score.
        raise ValueError(f"predict gave a NaN for {name}.")
    if name == LABEL and values.ndim == 2 and values.shape[1] > 1:
        values = values.argmax(axis=1)
    if values.size != truth.size or values.shape[:1] != truth.shape[:1]:
        raise ValueError(f"predict gave shape {values.shape} for {name}, which has shape {truth.shape}.")
    if name != ACTION and not ((values >= 0) & np.isfinite(values) & (values == np.floor(values.astype(float)))).all():
        raise ValueError(
            f"predict gave a {name} that is not a whole number from 0. Return choices, or a row of scores."
        )
    return values.reshape(truth.shape)


def _with_classes(result: Evaluation, truth: Array, guess: Array, names: tuple[str, ...]) -> Evaluation:
    size = max(len(names), int(guess.max()) + 1)
    confusion = np.bincount(truth * size + guess, minlength=size * size).reshape(size, size)
    recall = {names[label]: float(row[label] / row.sum()) for label, row in enumerate(confusion) if row.any()}
    return replace(result, confusion=confusion, recall=recall)
