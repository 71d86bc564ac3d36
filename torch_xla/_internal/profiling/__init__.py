"""Captures of what a process does, and the files that viewers open."""
