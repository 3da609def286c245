"""Scores a model on a split, beside what guessing would score."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from playmill.loading.arguments import require_whole
from playmill.loading.batches import Batch
from playmill.loading.breakdown import by_episode_and_task
from playmill.loading.dataset import Dataset
from playmill.loading.mixing.layout import DATASET
from playmill.loading.mixing.mix import Mix, require_data
from playmill.loading.order import epoch_key
from playmill.loading.preprocessor import as_array
from playmill.model.errors import counted, listed
from playmill.model.names import ACTION, BRANCHES, LABEL, RECORDED_ACTION, SAMPLE_ID
from playmill.model.summary import Summary
from playmill.recipes.actions import unscaled
from playmill.recipes.bins import unbinned
from playmill.tables.columns import Array, mask_at

if TYPE_CHECKING:
    import pandas as pd

Predict = Callable[[Batch], Any]
_TARGETS = (LABEL, ACTION, BRANCHES)
_POOLED = ("accuracy", "commonest_share", "copycat", "mse", "copycat_mse")
"""The scores that a mix has too, as the mean of its datasets' by their shares."""
_PRESSED = 0.5
_FAR_FROM_PRESSED = (
    1.5  # A model that is fitted to 0 and 1 overshoots a little, but only logits go below -1 or above 2.
)
_MANY_CLASSES = 2000  # A confusion matrix of this many takes 32 MB.


class _Steps(NamedTuple):
    """One target's true and predicted values, unscaled, with a row for each scored step. Padding is left out."""

    truth: Array
    guess: Array
    copied: Array
    """The guess of the baseline that repeats the last action. It is valid only where `can_copy` is true.

    It is the true value one step earlier. For a window's future steps, it is the value just before the sample.
    """
    can_copy: Array
    samples: Array
    """The position in the split of the sample for which each guess was made."""

    def control(self, place: int) -> "_Steps":
        return self._replace(truth=self.truth[:, place], guess=self.guess[:, place], copied=self.copied[:, place])

    def are_right(self, answers: Array) -> Array:
        return np.asarray((answers == self.truth).reshape(len(answers), -1).all(axis=1))

    def squared_errors(self, answers: Array) -> Array:
        return np.asarray(np.square(answers.astype(np.float64) - self.truth).mean(axis=1))

    def each(self, score: Callable[[Array], Array], name: str, copycat_name: str) -> dict[str, tuple[Array, Array]]:
        """Scores each of the model's and the copycat's guesses. With the scores come their samples' positions."""
        of_copycat = self.samples[self.can_copy], score(self.copied)[self.can_copy]
        return {name: (self.samples, score(self.guess)), copycat_name: of_copycat}


class _OnFirstUse:
    """Lets the field `confusion` be given as a function, which is called when the field is first read."""

    def __get__(self, result: object, _: type) -> Any:
        if result is not None and callable(make := vars(result)["confusion"]):
            vars(result)["confusion"] = make()
        return result and vars(result)["confusion"]

    def __set__(self, result: object, value: object) -> None:
        vars(result)["confusion"] = value


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation:
    """The scores that `evaluate` returns. A score that does not apply is None.

    Example:
        ```python
        result = playmill.evaluate(predict, playmill.open_dataset("store", "dev"))
        print(result.accuracy, result.copycat)
        worst_episodes = result.by_episode.nsmallest(5, "accuracy")
        ```
    """

    samples: int
    """How many samples were scored."""
    accuracy: float | None = None
    """The share of right answers. Where there are several branches, all of a step's have to be right."""
    commonest_share: float | None = None
    """The accuracy of always giving the commonest answer."""
    copycat: float | None = None
    """The accuracy of a baseline that repeats the previous step's true action, over the steps that have one."""
    recall: dict[str, float] | None = None
    """The share of each class's steps that were predicted right, by name, for the classes that the data has."""
    mse: float | None = None
    """The mean squared error of `action`, in the controls' own units."""
    copycat_mse: float | None = None
    """The same error of a baseline that repeats the previous step's true action."""
    controls: dict[str, dict[str, float | None]] | None = None
    """Each control's scores by its name, beside those of the baseline that repeats the previous action.

    A control in `action` has mean absolute and squared errors. A button or a choice has an accuracy. A binned
    control has both, and its errors are between the value that stands for the chosen bin and the recorded value.
    """
    confusion: Any = _OnFirstUse()
    """The confusion matrix: a row for each true label and a column for each predicted one, in `class_names` order.

    Above 2,000 classes it is made when first read.
    """
    by_episode: "pd.DataFrame"
    """A row for each episode, with its `samples`, and any `accuracy`, `copycat`, `mse` and `copycat_mse`."""
    by_task: "pd.DataFrame"
    """A table like `by_episode`, with a row for each task."""
    by_dataset: "dict[str, Evaluation] | None" = None
    """The evaluation of each dataset of a mix, by name, in that dataset's own classes and controls."""

    def __repr__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()

    def _summary(self) -> Summary:
        own = vars(self)
        rows = [(name, text) for name in ("accuracy", "mse") if (text := _beside_baselines(own, name))]
        if self.recall:
            rows.append(("recall", listed(f"{name} {share:.0%}" for name, share in self.recall.items())))
        for control, scores in (self.controls or {}).items():
            texts = [f"{name} {text}" for name in ("accuracy", "mae") if (text := _beside_baselines(scores, name))]
            rows.append((control, "; ".join(texts)))
        for dataset, result in (self.by_dataset or {}).items():
            texts = [
                f"{name} {text}" for name in ("accuracy", "mse") if (text := _beside_baselines(vars(result), name))
            ]
            rows.append((dataset, "; ".join(texts)))
        return Summary(f"Evaluation of {counted(self.samples, 'sample')}", rows)


def _beside_baselines(scores: Mapping[str, Any], name: str) -> str:
    """Returns a score with those of its baselines in brackets, or an empty string if it does not apply."""
    if scores.get(name) is None:
        return ""
    style = ".1%" if name == "accuracy" else ".4g"
    keys = (
        {"copycat": "copycat", "commonest": "commonest_share"} if name == "accuracy" else {"copycat": f"copycat_{name}"}
    )
    baselines = [f"{word} {scores[key]:{style}}" for word, key in keys.items() if scores.get(key) is not None]
    return f"{scores[name]:{style}}" + f" ({', '.join(baselines)})" * bool(baselines)


def evaluate(predict: Predict, data: Dataset | Mix, *, batch_size: int = 64) -> Evaluation:
    """Runs `predict` over all of `data`, and returns its accuracy or error beside those of simple baselines.

    Padded steps are left out, and errors are in the controls' own units. Every sample of a mix is scored once, and
    its scores are the mean of its datasets' by their shares.

    Args:
        predict: A function that takes a batch from `data.batches`, which is a dict of NumPy arrays, and returns its
            guess at the target, shaped and scaled as in the batch. In `action`, a button's guess is a probability from
            0 to 1, so apply a sigmoid to logits. For a label it may return a row of scores, which may be logits. Where
            a dataset has several kinds of target, it returns a dict of any of "label", "action" and "branches". It may
            return NumPy arrays or tensors.
        data: The dataset to score on, usually the dev split, or a mix.
        batch_size: The samples in each batch that `predict` gets.

    Example:
        ```python
        dev = playmill.open_dataset("store", "dev")
        print(playmill.evaluate(lambda batch: model(torch.from_numpy(batch["frames"]).float()), dev))
        ```
    """
    if isinstance(predict, Dataset | Mix):
        raise TypeError("evaluate takes the function first and the dataset second: evaluate(predict, data).")
    if not callable(predict):
        raise TypeError(
            f'predict must be a function of a batch, such as lambda batch: model(batch["frames"]), not a '
            f"{type(predict).__name__}."
        )
    require_data("evaluate", data)
    require_whole(batch_size=batch_size)
    explained = partial(_predict_or_explain, predict)
    return _of_mix(explained, data, batch_size) if isinstance(data, Mix) else _of_dataset(explained, data, batch_size)


def _predict_or_explain(predict: Predict, batch: Batch) -> Any:
    """Calls `predict`, and adds what it was given to any error, since a bare model expects a tensor."""
    shapes = {name: np.shape(values) for name, values in batch.items()}  # `predict` may change the batch.
    try:
        return predict(batch)
    except Exception as error:
        entries = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        likely_input = max(shapes, key=lambda name: len(shapes[name]))
        error.add_note(
            f"playmill.evaluate gives predict a whole batch, which is a dict of NumPy arrays: {entries}. If your model "
            "takes a tensor, pass a function such as "
            f'lambda batch: model(torch.from_numpy(batch["{likely_input}"]).float()).'
        )
        raise


def _of_dataset(predict: Predict, data: Dataset, batch_size: int) -> Evaluation:
    guesses: dict[str, list[Array]] = {}
    windows = data._reader.windows.offsets
    for batch in data.batches(batch_size, seed=0, epoch=0):
        shapes = {name: batch[name].shape for name in _TARGETS if name in batch}
        for name, guess in _named(predict(batch), list(shapes)).items():
            guesses.setdefault(name, []).append(_fitted(name, guess, shapes[name], is_window=name in windows))
    # This is the order of those batches. Their `sample_id` would not tell it, since that may have a window.
    positions = data._in_split(data._shuffled(epoch_key(seed=0, epoch=0)))
    scores: dict[str, Any] = {}
    of_steps: dict[str, tuple[Array, Array]] = {}
    for name, parts in guesses.items():
        if len(all_guesses := np.concatenate(parts)) < len(data):
            raise ValueError(f"predict gave {name} for only some of the batches. Return the same keys for each.")
        steps = _steps_of(data, name, positions, all_guesses)
        if name == ACTION:
            _warn_of_logits(steps.guess, data.controls[ACTION])
            scores |= {score: value for score, value in _errors(steps).items() if score.endswith("mse")}
            of_steps |= steps.each(steps.squared_errors, "mse", "copycat_mse")
        elif name == LABEL or LABEL not in guesses:
            scores |= _accuracies(steps)
            of_steps |= steps.each(steps.are_right, "accuracy", "copycat")
        if name == LABEL:
            classes = max(len(data.class_names), int(steps.guess.max()) + 1)
            confusion = partial(_confusion, steps, classes)
            scores["recall"] = _recall(steps, data.class_names)
            scores["confusion"] = confusion if classes > _MANY_CLASSES else confusion()
            continue
        for place, (control, kind) in enumerate(data.controls[name].items()):
            scores.setdefault("controls", {})[control] = _scores_of(steps.control(place), kind)
        if name == BRANCHES and data.bins:
            for control, errors in _errors_of_bins(data, positions, all_guesses).items():
                scores["controls"][control] |= errors
    by_episode, by_task = by_episode_and_task(data, of_steps)
    return Evaluation(samples=len(data), by_episode=by_episode, by_task=by_task, **scores)


def _warn_of_logits(guesses: Array, kinds: Mapping[str, str]) -> None:
    is_far = abs(guesses - _PRESSED) > _FAR_FROM_PRESSED
    if buttons := [name for at, (name, kind) in enumerate(kinds.items()) if kind == "button" and is_far[:, at].any()]:
        warnings.warn(
            f"predict gave values far outside 0 to 1 for these buttons: {listed(buttons)}. A button's prediction must "
            f"be a probability, and counts as pressed from {_PRESSED}. If these are logits, apply a sigmoid to them.",
            stacklevel=4,
        )


def _of_mix(predict: Predict, mix: Mix, batch_size: int) -> Evaluation:
    import pandas as pd

    results = {
        name: _of_dataset(partial(_predict_in_mix, predict, mix, number), data, batch_size)
        for number, (name, data) in enumerate(mix._datasets.items())
    }
    scores: dict[str, Any] = {}
    for score in _POOLED:
        if having := {name: value for name, each in results.items() if (value := getattr(each, score)) is not None}:
            scores[score] = float(np.average(list(having.values()), weights=[mix.shares[name] for name in having]))
    for table in ("by_episode", "by_task"):
        joined = pd.concat({name: getattr(each, table) for name, each in results.items()}, names=[DATASET])
        scores[table] = joined.reset_index(DATASET).reset_index(drop=True)
    return Evaluation(samples=len(mix), by_dataset=results, **scores)


def _predict_in_mix(predict: Predict, mix: Mix, number: int, own: Batch) -> dict[str, Array]:
    """Shows `predict` one dataset's batch as the mix would give it, and returns its guesses in that dataset's terms."""
    layout, count = mix._layout, len(own[SAMPLE_ID])
    batch = {each.name: np.empty((count, *each.shape), each.dtype) for each in layout.tensors}
    layout.place(number, own, batch, np.arange(count))
    shapes = {name: batch[name].shape for name in _TARGETS if name in batch}
    windows = mix._datasets[mix.names[number]]._reader.windows.offsets
    guesses = {
        name: layout.in_own_terms(number, name, _fitted(name, guess, shapes[name], is_window=name in windows))
        for name, guess in _named(predict(batch), list(shapes)).items()
        if layout.has(number, name)
    }
    if not guesses:
        raise ValueError(f"predict gave none of the targets that {mix.names[number]} has.")
    return guesses


def _errors_of_bins(data: Dataset, positions: Array, choices: Array) -> dict[str, dict[str, float | None]]:
    """Returns each binned control's errors in its own units. `choices` is the predicted `branches` at `positions`."""
    manifest = data._reader.manifest
    bins, recorded = manifest.recipe.bins, manifest.recorded_schema.controls[ACTION]
    values = [unbinned(name, each, choices[..., place]) for place, (name, each) in enumerate(bins.items(), -len(bins))]
    truths = data._reader.column(RECORDED_ACTION)[:, [recorded.index(name) for name in bins]]
    steps = _steps_of(data, BRANCHES, positions, np.stack(values, axis=-1), truths)
    return {name: _errors(steps.control(place)) for place, name in enumerate(bins)}


def _steps_of(data: Dataset, target: str, positions: Array, guesses: Array, truths: Array | None = None) -> _Steps:
    """Lines up the guesses at `target` with the split's `truths`, which by default are its column of that name."""
    reader, truths = data._reader, data._reader.column(target) if truths is None else truths
    offsets = reader.windows.offsets.get(target, (0,))
    steps, is_pad = reader.timeline.reach(positions, offsets)
    if is_pad.all():
        raise ValueError(f"Every step of {target} is padding, so there is nothing to score: shorten its window.")
    earlier, has_none = reader.timeline.reach(positions, [min(offset, 0) - 1 for offset in offsets])
    can_copy = ~has_none & mask_at(len(truths), positions)[earlier] & reader.manifest.sample_schema.is_in_order
    guesses = guesses.reshape(*steps.shape, *truths.shape[1:])[~is_pad]
    guesses = unscaled(guesses, reader.manifest.recipe) if target == ACTION else guesses
    samples = positions[np.nonzero(~is_pad)[0]]
    return _Steps(truths[steps[~is_pad]], guesses, truths[earlier[~is_pad]], can_copy[~is_pad], samples)


def _scores_of(control: _Steps, kind: str) -> dict[str, float | None]:
    if control.truth.dtype.kind != "f":
        return _accuracies(control)
    pressed = np.where(np.isnan(control.guess), np.nan, control.guess >= _PRESSED)
    return _errors(control) | (_accuracies(control._replace(guess=pressed)) if kind == "button" else {})


def _accuracies(steps: _Steps) -> dict[str, float | None]:
    commonest = np.unique(steps.truth, axis=0, return_counts=True)[1].max()
    return {
        "accuracy": _mean(steps.are_right(steps.guess)),
        "commonest_share": float(commonest / len(steps.truth)),
        "copycat": _mean(steps.are_right(steps.copied)[steps.can_copy]),
    }


def _errors(steps: _Steps) -> dict[str, float | None]:
    own, copycats = steps.guess - steps.truth, (steps.copied.astype(np.float64) - steps.truth)[steps.can_copy]
    return {
        "mae": _mean(abs(own)),
        "mse": _mean(own**2),
        "copycat_mae": _mean(abs(copycats)),
        "copycat_mse": _mean(copycats**2),
    }


def _recall(steps: _Steps, names: tuple[str, ...]) -> dict[str, float]:
    labels, which, counts = np.unique(steps.truth, return_inverse=True, return_counts=True)
    shares = np.bincount(which, steps.guess == steps.truth) / counts
    return {names[label]: share for label, share in zip(labels.tolist(), shares.tolist(), strict=True)}


def _confusion(steps: _Steps, classes: int) -> Array:
    counts = np.zeros((classes, classes), np.int64)
    np.add.at(counts, (steps.truth, steps.guess.astype(np.int64)), 1)
    return counts


def _mean(values: Array) -> float | None:
    return float(values.mean()) if values.size else None


def _named(prediction: Any, targets: list[str]) -> Mapping[str, Any]:
    if not targets:
        raise ValueError("evaluate needs a dataset with label, action or branches.")
    if prediction is None:
        raise ValueError(f"predict returned nothing. Return its guess at {' or '.join(targets)}.")
    named = prediction if isinstance(prediction, Mapping) else {targets[0]: prediction}
    if not named or not named.keys() <= set(targets) or (named is not prediction and len(targets) > 1):
        raise ValueError(f"predict must return a dict with some of the keys {', '.join(targets)}.")
    return named


def _fitted(name: str, guess: Any, shape: tuple[int, ...], *, is_window: bool) -> Array:
    """Checks a prediction of the target `name`, and returns a copy in `shape`. Class scores become the best label."""
    values = as_array(guess)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"predict gave {values.dtype} for {name}. Return numbers, such as positions in class_names.")
    if name != ACTION and np.isnan(values).any():  # argmax would take a NaN for the best score.
        raise ValueError(f"predict gave a NaN for {name}.")
    if name == LABEL and values.shape[:-1] == shape and values.shape[-1] > 1:
        values = values.argmax(axis=-1)
    # A window may be flat, or differ in axes of one. Any other shape of its size has the steps in another order.
    is_in_order = values.ndim <= 2 or values.squeeze().shape == tuple(each for each in shape if each != 1)
    if values.shape[:1] != shape[:1] or values.size != math.prod(shape) or (is_window and not is_in_order):
        raise ValueError(f"predict gave shape {values.shape} for {name}, which has shape {shape}.")
    is_whole = np.isfinite(values) & (values == np.floor(values.astype(float))) & ((values >= 0) | (name == BRANCHES))
    if name != ACTION and not is_whole.all():
        remedy = "Return each branch's choice" if name == BRANCHES else "Return classes from 0, or a row of scores"
        raise ValueError(f"predict gave something other than a whole number for {name}. {remedy}.")
    return values.reshape(shape).copy()
