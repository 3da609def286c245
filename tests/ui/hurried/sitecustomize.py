"""Hurries the processes of `playmill ui` in the browser tests. Python imports this file as it starts."""

import gc
import sys

if {"dagster", "playmill_assets.host"} & set(sys.orig_argv):
    gc.set_threshold(100_000, 50)  # As playmill does once it is loaded. This halves the time of Dagster's import.

if "playmill_assets.host" in sys.orig_argv:
    from dagster._daemon import sensor

    assert sensor.MIN_INTERVAL_LOOP_TIME == 5
    sensor.MIN_INTERVAL_LOOP_TIME = 0.55  # The sensor's own least interval is 1 s, so every second look is a tick.

if "execute_run" in sys.orig_argv:
    import psutil

    # At a low priority, the sensor's runs would wait for every other test. tests/assets checks the priority.
    psutil.Process.nice = lambda self, value=None: 0
