"""What is behind `core.xla_builder`: graphs of XLA's operations, which run as PyTorch's ops."""
