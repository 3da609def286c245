"""The words that every stage shares: streams, column names, records and errors."""
