"""What is in the capture folder. Nothing here writes to it."""
