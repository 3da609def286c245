"""Writes a split again, in the layout that another tool reads."""
