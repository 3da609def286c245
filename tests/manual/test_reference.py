"""The reference pages name every setting and every public Python name."""

import re

import playmill
from playmill.config.settings import setting_fields


def test_every_setting_has_a_row(repository):
    pages = "".join((repository / "docs" / name).read_text("utf-8") for name in ("settings.md", "rejections.md"))
    first_cells = " ".join(re.findall(r"^\| (.+?) \|", pages, re.MULTILINE))
    assert set(setting_fields()) - set(re.findall(r"`(.+?)`", first_cells)) == set()


def test_the_api_page_describes_every_public_name(repository):
    described = re.findall(r"::: playmill\.(\w+)", (repository / "docs/api.md").read_text("utf-8"))
    assert set(described) == {*playmill.__all__, "gymnasium", "tedd", "torch"}
