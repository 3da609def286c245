"""Makes sessions again from whichever files in the capture folder have their content."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from playmill.captures.catalog import Catalog
from playmill.captures.scan import Capture, scan
from playmill.errors import PlaymillError
from playmill.formats.reader import Source
from playmill.progress import Progress
from playmill.sessions.guarded import guarded_ingest
from playmill.sessions.reading import identify
from playmill.sessions.session import session_name
from playmill.sessions.wanted import wanted_names
from playmill.settings import Settings
from playmill.store import Store
from playmill.threads import run_tasks


def read_again(store: Store, settings: Settings, names: Collection[str], progress: Progress) -> set[str]:
    """Returns those that were made. The others are not touched, since each may be an only copy."""
    try:
        captures = _captures_of(store, settings, names) if names else {}
    except PlaymillError as error:
        progress.note(str(error))
        return set()
    if not captures:
        return set()
    for name in captures:
        if (store.sessions / name).exists():
            store.discard(store.sessions / name)
    with progress.task("Reading recordings", sum(each.stamp.size for each in captures.values())) as advance:
        task = partial(guarded_ingest, store, settings)
        run_tasks(task, list(captures.values()), settings.worker_count, advance)
    return {name for name in captures if (store.sessions / name).exists()}


def _captures_of(store: Store, settings: Settings, names: Collection[str]) -> dict[str, Capture]:
    catalog, found = Catalog(store, scan(settings, wanted_names())), {}
    for capture in catalog.captures:
        source = Source(capture.location, settings, capture.files)
        known = catalog.fingerprint(capture)
        if known is None or session_name(known, settings) in names:
            with suppress(OSError):  # Hashed anew: a recording can rot too, and its stamp would not show it.
                found[session_name(identify(source), settings)] = capture
    return {name: capture for name, capture in found.items() if name in names}
