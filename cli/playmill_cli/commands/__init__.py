"""The work behind each command. `main.py` declares their flags."""
