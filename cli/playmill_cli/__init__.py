"""The `playmill` command."""
