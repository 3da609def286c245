"""A session is a recording, read once: its distinct observations, and an index of its rows."""
