"""Utilities for training scripts."""
