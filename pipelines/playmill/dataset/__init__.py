"""Writes a version: its shards, its label tables and its manifest."""
