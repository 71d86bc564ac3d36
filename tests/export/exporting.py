"""What the tests of export share."""

import torch

from torch_xla.stablehlo import exported_program_to_stablehlo


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def export(model, *args, options=None, **kwargs):
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    return exported_program_to_stablehlo(torch.export.export(model, args, kwargs), options)


def export_dynamic(model, *inputs, options=None):
    """Each input is a tensor and its dynamic dimensions."""
    args, shapes = zip(*inputs, strict=True)
    if not isinstance(model, torch.nn.Module):
        model, shapes = Function(model), (shapes,)
    program = torch.export.export(model, args, dynamic_shapes=shapes)
    return exported_program_to_stablehlo(program, options)
