"""Defines `torch.ops.xla.dynamo_set_buffer_donor_`, which gives its tensor back.

A buffer is donated whenever nothing else holds it, so there is nothing to ask for.
"""

from torch_xla.core.xla_model import XLA_LIB

XLA_LIB.define("dynamo_set_buffer_donor_(Tensor t, bool should_donate) -> Tensor")
XLA_LIB.impl("dynamo_set_buffer_donor_", lambda tensor, _: tensor, "CompositeImplicitAutograd")
