"""Makes the message of an error that the user can mend the headline of the failed step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import dagster as dg

from playmill.model.errors import PlaymillError, sentence
from playmill.pipeline import Pipeline

Turn = Callable[[], Pipeline]
"""Gives a run's pipeline, or raises what kept the run from starting. Raised by the resource, that would be buried."""


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (PlaymillError, OSError) as error:
        raise dg.Failure(sentence(error), allow_retries=False) from error.with_traceback(None)
