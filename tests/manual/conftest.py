import pytest

from manual.reader import Reader


@pytest.fixture
def follow(cli):
    """Runs a page's examples in its scene, and then any that the scene left."""

    def follow_page(examples, scene, programs):
        page = Reader(examples, programs, cli)
        with page.plugins:
            scene(page)
            page.read()

    return follow_page
