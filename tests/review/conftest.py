import socket
from contextlib import ExitStack

import pytest

from playmill.review.reviewing import Reviewing
from playmill.review.server import serving
from playmill.runtime.progress import SILENT
from support.editing import Client


@pytest.fixture
def review(project):
    """Starts a review server on the project."""
    with ExitStack() as servers:

        def start(**settings):
            listener = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
            return Client(servers.enter_context(serving(Reviewing(project.source(**settings), SILENT), listener)))

        yield start
