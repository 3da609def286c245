"""A Dask cluster as a build's workers. Only this package imports Dask."""
