"""Shows recordings, samples and findings."""
