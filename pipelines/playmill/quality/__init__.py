"""Audits: what is wrong with recordings that load perfectly. Arithmetic only, on what ingest took in passing."""
