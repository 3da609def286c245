"""docs/recipes.md leaves nothing out. tests/manual runs its examples."""

import re

from playmill.config.settings import RECIPE_NAMES, OwnRecipe


def test_the_page_names_every_recipe_and_key_and_shows_every_picture(repository):
    page = (repository / "docs/recipes.md").read_text(encoding="utf-8")
    assert {*RECIPE_NAMES, *OwnRecipe.model_fields} <= set(re.findall(r"^\| `(.+?)`", page, re.MULTILINE))
    pictures = {file.name for file in (repository / "docs/images/recipes").iterdir()}
    assert set(re.findall(r"images/recipes/([\w.-]+)", page)) == pictures
