"""Counters, metrics and trace annotations."""
