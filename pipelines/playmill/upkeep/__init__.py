"""Keeping a store: checking it, mending it, and freeing its space."""
