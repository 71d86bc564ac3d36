"""An `nn.GRU` or an `nn.LSTM` as a function of its input, its first states and its parameters."""

import torch
from torch import nn
from torch.func import functional_call


def as_function(model):
    names = [name for name, _ in model.named_parameters()]

    def run(x, *rest):
        states, parameters = rest[: -len(names)], rest[-len(names) :]
        state = states if isinstance(model, nn.LSTM) else states[0]
        return functional_call(model, dict(zip(names, parameters, strict=True)), (x, state))

    return run


def inputs_of(model, steps, batch):
    x = (batch, steps) if model.batch_first else (steps, batch)
    state = (model.num_layers * (1 + model.bidirectional), batch, model.hidden_size)
    shapes = (*x, model.input_size), *[state] * (2 if isinstance(model, nn.LSTM) else 1)
    return *(torch.randn(shape, requires_grad=True) for shape in shapes), *model.parameters()
