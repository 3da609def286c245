"""Columns in memory and on disk, and sorting and hashing them."""
