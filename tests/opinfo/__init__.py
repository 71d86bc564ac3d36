"""Runs PyTorch's own test databases on "xla" against the CPU: `python -m tests.opinfo --help`."""
