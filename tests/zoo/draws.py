"""Has a model draw the same random numbers on any device and in any precision."""

import torch
from torch.overrides import TorchFunctionMode

FACTORIES = {torch.rand, torch.randn, torch.randint, torch.randperm}
LIKE = {torch.rand_like: torch.rand, torch.randn_like: torch.randn}


class DrawsOnCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in LIKE:
            return LIKE[function](args[0].shape).to(args[0])
        if function in FACTORIES:
            device, dtype = kwargs.pop("device", None), kwargs.pop("dtype", None)
            return function(*args, **kwargs).to(device=device, dtype=dtype)
        return function(*args, **kwargs)
