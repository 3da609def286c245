"""Gives a model its samples: from a version, or live from a game."""
