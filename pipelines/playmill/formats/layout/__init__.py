"""The one set of rules that gives named arrays their roles, axes, episodes and timing."""
