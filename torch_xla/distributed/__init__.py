"""Loaders and process launch."""
