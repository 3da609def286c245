"""The readers, which turn a recording of any format into observations and a table of rows."""
