"""Where work runs, and how it reports: threads, workers and the cluster."""
