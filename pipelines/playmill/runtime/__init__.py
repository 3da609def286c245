"""Runs tasks on this machine's threads or on a Dask cluster, and reports their progress."""
