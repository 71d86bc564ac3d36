"""Makes fresh weights as telling as trained ones."""

import torch

from tests.zoo.trial import batch_norms


@torch.no_grad()
def liven(trial):
    _vary_constants(trial.model)
    _fit_batch_norms(trial)


def _vary_constants(model):
    """A gate that starts at 0 hides its whole branch, and a scale of 1 hides whether it is used."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.numel() and _is_constant(parameter):
            fan_in = parameter[0].numel() if parameter.dim() > 1 else 1
            parameter += torch.randn_like(parameter) * min(0.1, fan_in**-0.5)


def _is_constant(x):
    return bool(x.min() == x.max())


def _fit_batch_norms(trial):
    """With statistics that do not fit, the input fades out or blows up within a few layers."""
    if not batch_norms(trial.model):
        return
    twin = trial.on("cpu")  # A call may leave cached tensors in a model, which `to` would not move.
    for norm in batch_norms(twin.model.eval()):
        norm.training, norm.momentum = True, 1.0
    twin.call(next(iter(twin.calls)))
    trial.model.load_state_dict(twin.model.state_dict())


@torch.no_grad()
def jitter(model, seed):
    """Moves each weight by about one rounding, so that the same model rounds in other places."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        if parameter.is_floating_point():
            noise = torch.randn(parameter.shape, generator=generator)
            parameter += parameter * noise * torch.finfo(parameter.dtype).eps
