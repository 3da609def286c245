import sys

import pytest

from manual.reader import Reader
from playmill.formats.registry import readers


@pytest.fixture
def follow(project, cli, monkeypatch):
    """Runs a page's examples in its scene, and then any that the scene left."""

    def follow_page(examples, scene, programs):
        scene(page := Reader(examples, programs, cli, monkeypatch))
        page.read()

    yield follow_page
    sys.modules.pop("lander_format", None)
    readers.cache_clear()
