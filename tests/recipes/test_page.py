"""docs/recipes.md says what is so."""

import re

import numpy as np
import pytest

from playmill.config.settings import RECIPE_NAMES, OwnRecipe
from recipes.steps import built, pixels, record
from support.reference import assert_same_bits


@pytest.fixture
def page(repository):
    return (repository / "docs/recipes.md").read_text(encoding="utf-8")


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_page_names_every_recipe_and_key_and_shows_every_picture(page, repository):
    assert {*RECIPE_NAMES, *OwnRecipe.model_fields} <= set(re.findall(r"^\| `(.+?)`", page, re.MULTILINE))
    pictures = {file.name for file in (repository / "docs/images/recipes").iterdir()}
    assert set(re.findall(r"images/recipes/([\w.-]+)", page)) == pictures


def test_the_example_of_a_table_gives_what_the_page_says(project, page):
    x = record(project, pixels(3, 270, 480, 3))
    (project.folder / "playmill.toml").write_text(examples(page, "toml")[0])
    x[:, 215:, :80] = 0
    grey = x[:, 90::2, ::2].mean(axis=3)[:, None]
    found = built(project)[:, 0]
    assert f"shape {found.shape[1:]}" in page
    np.testing.assert_allclose(found, (grey - grey.mean()) / grey.std(), atol=2e-3)


def test_the_example_of_a_function_gives_what_the_page_says(project, page):
    grey = record(project, pixels(3, 6, 8, 3)).mean(axis=3) / 255
    (project.folder / "playmill.toml").write_text(examples(page, "toml")[-1])
    (project.folder / "my_recipes.py").write_text(*examples(page, "python"))
    assert_same_bits(built(project)[:, 0, 0], np.float16(abs(grey[..., 1:] - grey[..., :-1])))
