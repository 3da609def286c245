"""Finds the moments of a version that are like a given one, for `Dataset.similar` and the review page."""
