"""Makes the user's own columns: from a function, a table, a recording's spare members, the rewards, or labels."""
