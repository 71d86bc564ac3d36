"""Importing this makes `torch.distributed` explain that it has no backend "xla"."""

from typing import NoReturn

import torch.distributed as dist
from torch.distributed.rendezvous import register_rendezvous_handler

from torch_xla._internal.unsupported import ONE_REPLICA, refuse


def _refuse(*_: object, **__: object) -> NoReturn:
    refuse('The torch.distributed backend "xla"', ONE_REPLICA)


dist.Backend.register_backend("xla", _refuse, devices=["xla"])
register_rendezvous_handler("xla", _refuse)
