"""Readers, which turn a file of any format into observations and a table of rows."""
