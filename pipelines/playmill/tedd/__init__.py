"""Stands in for T.E.D.D. 1104's `utils` module, so that a training script need only change its import.

X is (n × 5, 3, H, W) with the values of the `tedd-legacy` recipe, and y is int16.
"""

from playmill.tedd.loading import (
    check_valid_y,
    load_and_shuffle_datasets,
    load_dataset,
    load_file,
    reshape_x,
    reshape_x_cupy,
    reshape_x_numpy,
    reshape_y,
)
from playmill.tedd.training import batch, evaluate, mse, mse_cupy, mse_numpy, nn_batchs, printTrace

__all__ = [
    "batch",
    "check_valid_y",
    "evaluate",
    "load_and_shuffle_datasets",
    "load_dataset",
    "load_file",
    "mse",
    "mse_cupy",
    "mse_numpy",
    "nn_batchs",
    "printTrace",
    "reshape_x",
    "reshape_x_cupy",
    "reshape_x_numpy",
    "reshape_y",
]
