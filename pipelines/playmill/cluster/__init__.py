"""Runs a build's tasks on a Dask cluster. Only this package imports Dask."""
