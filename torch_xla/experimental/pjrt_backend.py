"""The older name of `distributed.xla_backend`. It adds the rendezvous "pjrt://"."""

from torch.distributed.rendezvous import register_rendezvous_handler

from torch_xla.distributed import xla_backend

register_rendezvous_handler("pjrt", xla_backend._rendezvous)
