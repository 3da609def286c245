"""Exports one split of a version in the layout that another tool reads."""
