"""Audits: what is wrong with recordings that load perfectly. Arithmetic only, on what sessions keep."""
