"""The name under which `torch.distributed` knows our backend joined with Gloo."""

BOTH = "xla_and_gloo"
