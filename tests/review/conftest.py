import socket
from contextlib import ExitStack

import pytest

from playmill.review.address import link_to
from playmill.review.server import Reviewing, serving
from playmill.runtime.progress import SILENT
from support.editing import Client


@pytest.fixture
def review(project):
    """Starts a review server on the project."""
    with ExitStack() as servers:

        def start(**settings):
            listener = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
            source = project.source(**settings)
            url = servers.enter_context(serving(Reviewing(source, SILENT), listener, source.load()))
            return Client(link_to(url, source.load().store))

        yield start
