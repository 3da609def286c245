"""playmill as a Dagster project."""
