from dataclasses import replace

import pytest

from playmill.formats.registry import readers


@pytest.fixture
def before_reading(monkeypatch):
    """Have a function called with a file's path whenever the T.E.D.D. reader is about to read it."""

    def install(hook):
        reader = readers()["tedd"]

        def read(source, *arguments):
            hook(source.path)
            return reader.read(source, *arguments)

        monkeypatch.setitem(readers(), "tedd", replace(reader, read=read))

    return install


@pytest.fixture
def reads(before_reading):
    """The names of the files that the T.E.D.D. reader has read."""
    names = []
    before_reading(lambda path: names.append(path.name))
    return names
