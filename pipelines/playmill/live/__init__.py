"""Gives a playing agent the tensors that it was trained on."""
