"""Published versions: what they hold, which are kept, and whether they are sound."""
