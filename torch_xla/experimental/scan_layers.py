"""A loop over the layers of a model."""

from collections.abc import Iterable
from typing import TypeVar

import torch

T = TypeVar("T")


def scan_layers(
    layers: Iterable[torch.nn.Module],
    input_data: T,
    partition_fn: object = None,
    is_layer_pure: bool = False,
) -> T:
    """Applies the layers one after another. As in `scan`, the last two arguments are not needed."""
    for layer in layers:
        input_data = layer(input_data)
    return input_data
