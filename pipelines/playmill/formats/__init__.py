"""The readers, which find each format's recordings in a folder, and turn one into observations and a table of rows."""
