"""Records play as files that playmill reads with no settings."""
