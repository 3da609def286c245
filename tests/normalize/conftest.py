import importlib

import pytest

from normalize.fake_card import FakeCard
from normalize.tools import require_gpu


@pytest.fixture
def lazy_card(host_compiler):
    return FakeCard(host_compiler, lazy=True)


@pytest.fixture
def eager_card(host_compiler):
    return FakeCard(host_compiler, lazy=False)


@pytest.fixture
def real_gpu():
    """The module playmill.normalize.gpu, on a real card."""
    require_gpu()
    return importlib.import_module("playmill.normalize.gpu")
