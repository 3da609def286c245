"""Defines what every stage shares: schemas, column names, JSON records, messages and errors."""
