import pytest


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr("playmill.tedd.loading.why_no_gpu", lambda: "there is no card")
