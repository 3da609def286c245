"""What docs/commands.md promises. After a release, a line here may be added or gain an optional keyword, no more."""

import importlib
import inspect
from typing import NoReturn

import pytest

import playmill
from support.tools import require_package

PUBLIC = {
    "playmill": """
        Augment(shift=0, brightness=0, contrast=0, saturation=0, flip=0, negate=None, swap=None)
        Augment.brightness
        Augment.contrast
        Augment.flip
        Augment.negate
        Augment.saturation
        Augment.shift
        Augment.swap
        Build.as_json()
        Build.dataset
        Build.device
        Build.dropped
        Build.recordings
        Build.samples
        Build.warning_codes
        Build.warnings
        Dataset.__getitem__(index)
        Dataset.__len__()
        Dataset.batches(size, *, seed=0, epoch=0, rank=0, world_size=1, start=0, balance=False, weights=None, \
hide_map_prob=0, augment=None, device='cpu', workers=None, buffer_mb=1024, consecutive=0)
        Dataset.bins
        Dataset.branch_sizes
        Dataset.class_names
        Dataset.controls
        Dataset.episode(episode_id)
        Dataset.episodes
        Dataset.labels
        Dataset.path
        Dataset.show(index=0)
        Dataset.similar(sample_id, count=20, by=None)
        Dataset.split
        Dataset.subset(mask)
        Evaluation.accuracy
        Evaluation.by_dataset
        Evaluation.by_episode
        Evaluation.by_task
        Evaluation.commonest_share
        Evaluation.confusion
        Evaluation.controls
        Evaluation.copycat
        Evaluation.copycat_mse
        Evaluation.mse
        Evaluation.recall
        Evaluation.samples
        Format(*, name, suffixes, recognises, read, action_timing='same', revision=1, beside=None)
        Format.action_timing
        Format.beside
        Format.name
        Format.read
        Format.recognises
        Format.revision
        Format.suffixes
        Mix.__len__()
        Mix.batches(size, *, seed=0, epoch=0, rank=0, world_size=1, start=0, balance=False, weights=None, \
hide_map_prob=0, augment=None, workers=None, buffer_mb=1024)
        Mix.branch_sizes
        Mix.class_names
        Mix.controls
        Mix.names
        Mix.shares
        PlaymillError < Exception
        Preprocessor.action(prediction)
        Preprocessor.controls
        Preprocessor.from_dataset(path, *, version=None, recipe=None, windows=None, pad='repeat', channel_order=None, \
flip_vertical=None)
        Preprocessor.masks
        Preprocessor.push(observation, *, out=None)
        Preprocessor.reset()
        Recorder(captures, *, task='', action_names=())
        Recorder.add(observation, action, *, reward=0, time=None, info=None)
        Recorder.close()
        Recorder.end_episode(final_observation=None, *, terminated=False)
        RecordingError < PlaymillError
        build(captures=None, store=None, *, config=None, strict=False, progress=True, **settings)
        evaluate(predict, data, *, batch_size=64)
        mix(datasets)
        motion(a, b, /)
        open_dataset(path, split='train', *, version=None, recipe=None, windows=None, pad='repeat', only=None)
    """,
    "playmill.gymnasium": """
        RecordEpisodes(env, captures, *, task=None, action_names=(), fps=None)
    """,
    "playmill.torch": """
        IterableDataset(data, *, batch_size=None, seed=0, rank=None, world_size=None, balance=False, weights=None, \
hide_map_prob=0, augment=None, buffer_mb=1024, consecutive=0)
        IterableDataset.__iter__()
        IterableDataset.__len__()
        IterableDataset.set_epoch(epoch, *, start=0)
        MapDataset(data)
        MapDataset.__getitem__(index)
        MapDataset.__len__()
    """,
    "playmill.tedd": """
        batch(iterable, n=1)
        check_valid_y(data)
        evaluate(model, X, golds, device, batch_size)
        load_and_shuffle_datasets(paths, hide_map_prob, fp=16, *, device='auto')
        load_dataset(path, fp=16, *, device='auto')
        load_file(path, fp=16, hide_map_prob=0.0, *, device='auto')
        mse(image1, image2)
        mse_cupy(image1, image2)
        mse_numpy(image1, image2)
        nn_batchs(X, y, n=1, sequence_size=5)
        printTrace(message)
        reshape_x(data, fp=16, hide_map_prob=0.0, *, device='auto')
        reshape_x_cupy(data, dtype=<class 'numpy.float16'>, hide_map_prob=0.0)
        reshape_x_numpy(data, dtype=<class 'numpy.float16'>, hide_map_prob=0.0)
        reshape_y(data)
    """,
}
FROM_A_FACTORY = {
    "Build": lambda data: playmill.Build(data.path, "cpu", {}, [], {}, [], [], None),
    "Dataset": lambda data: data,
    "Evaluation": lambda data: playmill.evaluate(lambda batch: batch["label"], data),
    "Mix": lambda data: playmill.mix({"only": (data, 1)}),
    "Preprocessor": lambda data: playmill.Preprocessor.from_dataset(data.path),
}


def arguments(function):
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))


def members(instance):
    """Of an instance, so that what `__init__` sets is seen too."""
    own = vars(type(instance))
    for name in {*own, *vars(instance)}:
        if getattr(own.get(name), "__annotations__", {}).get("return") is NoReturn:  # It only explains a mistake.
            continue
        if not name.startswith("_") or name in ("__getitem__", "__iter__", "__len__"):
            is_method = inspect.isfunction(own.get(name)) or isinstance(own.get(name), classmethod)
            yield name + (arguments(getattr(instance, name)) if is_method else "")


def describe(name, thing, data):
    if not inspect.isclass(thing) or name == "RecordEpisodes":  # Its members are Gymnasium's.
        return [name + arguments(thing)]
    if issubclass(thing, Exception):
        return [f"{name} < {thing.__base__.__name__}"]
    if name in FROM_A_FACTORY:
        return [f"{name}.{member}" for member in members(FROM_A_FACTORY[name](data))]
    keywords = {"Augment": {}, "Format": {"name": "a", "suffixes": (".a",), "recognises": bool, "read": list}}
    keywords["Recorder"] = {"captures": data.path.parents[2] / "captures"}
    instance = thing(**keywords[name]) if name in keywords else thing(data)
    return [name + arguments(thing), *(f"{name}.{member}" for member in members(instance))]


@pytest.mark.parametrize("module_name", PUBLIC)
def test_the_public_names_and_signatures_are_those_promised(project, module_name):
    if module_name == "playmill.torch":
        require_package("torch")
    project.record("a.npz", seed=0)
    data, module = playmill.open_dataset(project.build()), importlib.import_module(module_name)
    found = [line for name in module.__all__ for line in describe(name, getattr(module, name), data)]
    assert sorted(found) == [line.strip() for line in PUBLIC[module_name].strip().splitlines()]
    assert set(module.__all__) <= set(dir(module))
