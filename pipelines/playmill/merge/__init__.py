"""Joins the sessions into one split and shuffled index. No pixel moves."""
