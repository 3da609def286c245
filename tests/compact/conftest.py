from unittest import mock

import pytest

from playmill.sessions import ingest


@pytest.fixture
def reads():
    """Counts the recordings that are read."""
    with mock.patch.object(ingest, "read", wraps=ingest.read) as read:
        yield read
