"""Pictures of recordings and samples, for the UI, the previews and the report."""
