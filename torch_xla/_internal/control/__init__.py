"""Loops and branches in the graph."""
