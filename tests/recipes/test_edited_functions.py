"""A Python recipe can change while its own file stays the same."""

import runpy
import warnings

import numpy as np
import pytest

import playmill
from recipes.steps import built, pixels, record
from support.reference import assert_same_bits

RECIPE = {"recipe": "mine.py:f"}
HERE = "from pathlib import Path\nHERE = Path(__file__).parent\n"
# The file that holds the factor, what it holds, and a recipe that uses it.
USES = {
    "module": ("factors.py", "FACTOR = {}", "import factors\ndef f(x): return x * factors.FACTOR"),
    "package": ("sums/factors.py", "FACTOR = {}", "from sums.factors import FACTOR\ndef f(x): return x * FACTOR"),
    "data at import": (
        "factor.txt",
        "{}",
        HERE + "N = float((HERE / 'factor.txt').read_text())\ndef f(x): return x * N",
    ),
    "data in the call": ("factor.txt", "{}", HERE + "def f(x): return x * float((HERE / 'factor.txt').read_text())"),
}


def frames(seed):
    return pixels(4, 6, 8, 3, seed=seed)


def write(project, use, factor):
    name, text, recipe = USES[use]
    (project.folder / name).parent.mkdir(exist_ok=True)
    (project.folder / name).write_text(text.format(factor))
    (project.folder / "mine.py").write_text(recipe)


@pytest.mark.parametrize("use", USES)
def test_an_append_after_even_a_slight_edit_has_one_normalisation(project, use):
    first = record(project, frames(0), "train/a.npz")
    write(project, use, 0.5)
    project.build(dtype="float32", **RECIPE)
    write(project, use, 0.50001)
    both = np.concatenate([first, record(project, frames(1), "train/b.npz")])
    assert_same_bits(built(project, mode="append", dtype="float32", **RECIPE)[:, 0], np.float32(both * 0.50001))


@pytest.mark.parametrize(
    ("name", "text", "loading"),
    [
        ("caps.py", "MOST = {}", "from caps import MOST"),
        ("caps.txt", "{}", HERE + "MOST = int((HERE / 'caps.txt').read_text())"),
    ],
    ids=["module", "data"],
)
def test_an_edit_that_changes_only_large_values_is_seen_too(project, name, text, loading):
    first = record(project, np.float32([[500], [2000]]), "train/a.npz")
    (project.folder / "mine.py").write_text(f"{loading}\ndef f(x): return x.clip(0, MOST)")
    (project.folder / name).write_text(text.format(1000))
    project.build(**RECIPE)
    (project.folder / name).write_text(text.format(1500))
    both = np.concatenate([first, record(project, np.float32([[3000], [7]]), "train/b.npz")])
    assert_same_bits(built(project, "obs", mode="append", **RECIPE)[:, 0], both.clip(0, 1500))


@pytest.mark.parametrize("use", ["package", "data at import"])
def test_an_append_after_saving_the_same_text_keeps_the_shards(project, use):
    record(project, frames(0), "train/a.npz")
    write(project, use, 0.5)
    (shard,) = project.build(**RECIPE).glob("shards/*")
    write(project, use, 0.5)
    record(project, frames(1), "train/b.npz")
    assert any(map(shard.samefile, project.build(mode="append", **RECIPE).glob("shards/*")))


def test_an_edit_to_the_function_of_a_second_image_is_seen_too(project):
    settings = {"arrays": {"observations": ["front", "rear"]}, "recipes": {"frames.rear": "mine.py:f"}}
    for seed, factor in enumerate((0.5, 0.75)):
        project.record_arrays(f"train/{seed}.npz", front=frames(seed + 2), rear=frames(seed), actions=np.arange(4))
        write(project, "data at import", factor)
        expected = np.concatenate([frames(each) for each in range(seed + 1)]) * factor
        assert_same_bits(built(project, "frames.rear", mode="append", **settings)[:, 0], np.float16(expected))


@pytest.fixture(params=[playmill.open_dataset, playmill.Preprocessor.from_dataset], ids=["dataset", "preprocessor"])
def warnings_for(request, project):
    """Builds with a function that halves, and gives what opening the version with a function warns of."""
    record(project, frames(0), "train/a.npz")
    write(project, "data in the call", 0.5)
    version = project.build(storage="raw", **RECIPE)

    def opened(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            request.param(version, recipe=function)
        return [str(each.message) for each in caught]

    return opened


def test_another_function_of_the_same_shape_warns(warnings_for):
    others = [lambda x: x * 0.51, lambda x: x * 0.5 + 1, lambda x: x[::-1] * 0.5, lambda x: x[..., ::-1] * 0.5]
    expected = ["recipe= gives other values than mine.py:f, which built this version's frames."]
    assert [warnings_for(each) for each in others] == [expected] * len(others)


def test_the_same_function_warns_only_once_its_data_is_edited(project, warnings_for):
    function = runpy.run_path(str(project.folder / "mine.py"))["f"]
    assert warnings_for(function) == []
    assert warnings_for(lambda x: x / 2) == []  # It gives the same values, wherever it was written.
    write(project, "data in the call", 0.75)
    assert len(warnings_for(function)) == 1
