"""PyTorch/XLA's second backend, which there goes through JAX. Here it is "openxla"."""

from torch._dynamo import lookup_backend

dynamo_backend = lookup_backend("openxla")
