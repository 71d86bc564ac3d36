"""A differential fuzzer: random programs on the device, against eager PyTorch."""
