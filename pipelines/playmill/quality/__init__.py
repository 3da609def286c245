"""The audits find faults in recordings that load perfectly. They work on sessions, and open no capture."""
