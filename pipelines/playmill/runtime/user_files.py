"""Tells whether this thread is running the file of a user's column or recipe, in order to find its function."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_LOADING = ContextVar("is_loading", default=False)


@contextmanager
def loading_a_file() -> Iterator[None]:
    token = IS_LOADING.set(True)
    try:
        yield
    finally:
        IS_LOADING.reset(token)
