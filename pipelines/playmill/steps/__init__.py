"""Answers one question for splits, edits and audits: where else are these same steps?

A step is known by a 64-bit hash of its observation and its action, which its session keeps. This package finds equal
hashes. It also finds steps that are nearly the same, by their `signatures`. What a match means is up to the caller.
"""
