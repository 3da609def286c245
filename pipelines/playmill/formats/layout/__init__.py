"""The rules that decide what named arrays mean: observations or actions, their axes, episodes and timing.

`reading.read_steps` applies them all.
"""
