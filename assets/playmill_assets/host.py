"""The process that `server.py` starts: Dagster's UI, sensor, schedule and queue, behind one guarded port.

Its argument is the port. Once it listens, it writes the UI's address to its standard output.
"""

import logging
import os
import sys
import time
from contextlib import suppress

import dagster as dg

from playmill.config.source import SettingsSource
from playmill.review.address import path_prefix, url_of
from playmill.review.hosting import hosting, listen
from playmill_assets.automation import nightly_settings
from playmill_assets.internals import open_workspace, start_daemons, web_app
from playmill_assets.project import column_names


def host(source: SettingsSource, port: int) -> None:
    settings, defined_by = source.load(), (nightly_settings(source), column_names(source))
    url = settings.ui.url or url_of(port)
    # From here on, whatever this process or a run prints goes to the log.
    announcement = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with (
        dg.DagsterInstance.get() as instance,
        open_workspace(instance) as workspace,
        listen(port) as listener,
        hosting(web_app(workspace, path_prefix(url)), listener, url, settings.store),
        start_daemons(workspace) as daemons,
    ):
        with announcement:
            print(url, file=announcement)
        while True:
            time.sleep(1)
            daemons.check_daemon_threads()
            # The schedule's time and the columns' names are the only settings that are part of the definitions.
            if (edited := (nightly_settings(source), column_names(source))) != defined_by:
                defined_by = edited
                workspace.reload_workspace()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("alembic").setLevel(logging.WARNING)  # Alembic reports every new run's database.
    with suppress(KeyboardInterrupt):
        host(SettingsSource.from_environment(), int(sys.argv[1]))
