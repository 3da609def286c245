"""Scores each episode and step without rewards, and counts what its actions are like."""
