"""Turns a merged set into a version: its plan, its shards and its tables."""
