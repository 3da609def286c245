"""`playmill.build`, which does from Python what `playmill run` does from a shell."""
