"""The decisions that people make about recordings: cuts, dismissed findings and notes."""
