"""Whole builds through gpu.py and kernel.cu, on a fake card and on a real one."""

import pytest

from normalize.fake_card import FakeCard
from normalize.tools import require_gpu
from playmill.versions.manifest import device_of, read_manifest
from recipes.steps import built, in_pairs, pixels, record
from support import reference
from support.reference import IMAGE_RECIPES, assert_same_bits

ON_THE_CARD = {"device": "cuda", "gpu_memory_mb": 8, "workers": 1, "stack": 2, "flip_vertical": True}


@pytest.fixture(autouse=True, params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def _card(request, monkeypatch):
    if request.param == "real":
        require_gpu()
    else:
        FakeCard(request.getfixturevalue("host_compiler")).install(monkeypatch)


def assert_built_on_the_card(project):
    (version,) = project.store.glob("datasets/*/")
    assert device_of(read_manifest(version).shards) == "cuda"


@pytest.mark.parametrize("recipe", IMAGE_RECIPES)
def test_every_built_in_recipe_runs_in_the_kernel_and_equals_its_formula(project, recipe):
    stacks = in_pairs(record(project, pixels(2, 210, 160, 3))[:, ::-1])
    found = built(project, recipe=recipe, dtype="float32", **ON_THE_CARD)
    assert_built_on_the_card(project)
    assert_same_bits(found, [[reference.recipe(recipe, frame, "float32") for frame in stack] for stack in stacks])


@pytest.mark.parametrize("channels", ["br", "grey"])
def test_a_recipe_of_ones_own_runs_in_the_kernel_and_equals_its_formula(project, channels):
    x = in_pairs(record(project, pixels(2, 20, 30, 3))[:, ::-1]).transpose(0, 1, 4, 2, 3)
    own = {"mask": [[0, 5, 0, 9], [11, 15, 20, 30]], "crop": [2, 19, 1, 28], "stride": [2, 3], "mean": 0.4}
    found = built(project, recipe=own | {"channels": channels}, dtype="float32", **ON_THE_CARD)
    x[..., :5, :9] = x[..., 11:15, 20:] = 0
    x = x.sum(axis=2, keepdims=True) / 3 if channels == "grey" else x[:, :, [2, 0]]
    assert_built_on_the_card(project)
    assert_same_bits(found, (x[..., 2:19:2, 1:28:3] / 255 - 0.4).astype("float32"))
