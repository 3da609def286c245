"""The `Recorder`, which saves gameplay as files that playmill reads with no settings."""
