"""Makes the message of an error that the user can mend the headline of the failed step."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from playmill.model.errors import PlaymillError, sentence


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (PlaymillError, OSError) as error:
        raise dg.Failure(sentence(error), allow_retries=False) from error.with_traceback(None)
