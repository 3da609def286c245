"""Draws batches from several datasets by weights, for `playmill.mix`."""
