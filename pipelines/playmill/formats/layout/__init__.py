"""The rules that give named arrays their roles, axes, episodes and timing. `reading.read_steps` applies them all."""
