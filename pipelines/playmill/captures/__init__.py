"""Finds the recordings in the capture folder. Nothing here writes to that folder."""
