"""Reads a version back."""
