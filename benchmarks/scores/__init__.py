"""Measures how well the scores tell skilled play from the rest, and what they cost."""
