import sys

import pytest


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    # Importing torch inspects every module, and CuPy's lazy ones would then look for their package.
    for name in [name for name in sys.modules if name.startswith(("cupy.", "cupyx"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "cupy", None)
