"""Runs tasks on threads or on other workers, and reports their progress."""
