import importlib

import pytest

from normalize.fake_card import FakeCard
from playmill.normalize.backend import why_no_gpu


@pytest.fixture
def lazy_card(host_compiler):
    return FakeCard(host_compiler, lazy=True)


@pytest.fixture
def eager_card(host_compiler):
    return FakeCard(host_compiler, lazy=False)


@pytest.fixture
def real_gpu():
    """The module playmill.normalize.gpu, on a real card."""
    if missing := why_no_gpu():
        pytest.skip(f"this needs a GPU, but {missing}")
    return importlib.import_module("playmill.normalize.gpu")
