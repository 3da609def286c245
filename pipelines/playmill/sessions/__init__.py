"""Reads each recording once, into a session: a folder with its distinct observations and a table of its rows."""
