"""Each page's examples run as they stand, in order."""

import pytest

from manual.blocks import REPOSITORY, manual, with_something_to_run
from manual.scenes import SCENES, in_a_store

pytestmark = pytest.mark.examples
PAGES = manual()


@pytest.mark.parametrize("page", with_something_to_run(PAGES))
def test_a_page_runs(page, follow):
    follow(PAGES[page], SCENES.get(page, in_a_store), REPOSITORY / "examples")
