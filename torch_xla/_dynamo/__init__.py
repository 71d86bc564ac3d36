"""PyTorch/XLA's private names for `torch.compile`, which its guides use."""
