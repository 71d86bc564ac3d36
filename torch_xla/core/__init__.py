"""The classic API: `xla_model`, differentiable collectives and the `torch.compile` bridge."""
