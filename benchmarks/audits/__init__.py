"""Plants faults in recordings, and counts those that the audits find."""
