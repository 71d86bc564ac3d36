"""PyTorch/XLA's replacement for `nn.GRU`. Here it is the stock layer, with all its options."""

from torch.nn import GRU

__all__ = ["GRU"]
