"""A build from start to end. Start reading at `stages.py`."""
