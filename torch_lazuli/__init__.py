"""The `lazuli` command, and the diagnoses that it prints. Importing this does not import torch."""
