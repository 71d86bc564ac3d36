"""XLA's five ways to ask for a convolution."""

from typing import Any

import torch
from torch import Tensor

from torch_xla._internal.builder import semantics, windows
from torch_xla._internal.builder.windows import Padding, Sizes


def conv(
    x: Tensor,
    kernel: Tensor,
    window_strides: Sizes,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    padding: Padding = "valid",
    precision_config: object = None,
) -> Tensor:
    groups = feature_group_count, batch_group_count
    return _convolve(x, kernel, window_strides, padding, (None, None), *groups)


def with_general_padding(
    x: Tensor,
    kernel: Tensor,
    window_strides: Sizes,
    padding: Padding,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision_config: object = None,
) -> Tensor:
    return conv(x, kernel, window_strides, feature_group_count, batch_group_count, padding)


def with_general_dimensions(
    x: Tensor, kernel: Tensor, window_strides: Sizes, *args: Any, **kwargs: Any
) -> Tensor:
    """`conv_general`, with the padding after the nine arguments that name dimensions."""
    padding = args[9] if len(args) > 9 else kwargs.pop("padding", "valid")
    return general(x, kernel, window_strides, padding, *args[:9], *args[10:], **kwargs)


def general(
    x: Tensor, kernel: Tensor, window_strides: Sizes, padding: Padding, *args: Any, **kwargs: Any
) -> Tensor:
    """`conv_general_dilated`, without the dilations."""
    return general_dilated(x, kernel, window_strides, padding, None, None, *args, **kwargs)


def general_dilated(
    x: Tensor,
    kernel: Tensor,
    window_strides: Sizes,
    padding: Padding,
    lhs_dilation: Sizes | None,
    rhs_dilation: Sizes | None,
    input_batch_dimension: int,
    input_feature_dimension: int,
    kernel_input_feature_dimension: int,
    kernel_output_feature_dimension: int,
    output_batch_dimension: int,
    output_feature_dimension: int,
    input_spatial_dimensions: Sizes,
    kernel_spatial_dimensions: Sizes,
    output_spatial_dimensions: Sizes,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision_config: object = None,
) -> Tensor:
    features = kernel_output_feature_dimension, kernel_input_feature_dimension
    result = _convolve(
        x.permute(input_batch_dimension, input_feature_dimension, *input_spatial_dimensions),
        kernel.permute(*features, *kernel_spatial_dimensions),
        window_strides,
        padding,
        (lhs_dilation, rhs_dilation),
        feature_group_count,
        batch_group_count,
    )
    places = [output_batch_dimension, output_feature_dimension, *output_spatial_dimensions]
    return result.movedim(list(range(result.dim())), places)


def _convolve(
    x: Tensor,
    kernel: Tensor,
    strides: Sizes,
    padding: Padding,
    dilations: tuple[Sizes | None, Sizes | None],
    feature_groups: int,
    batch_groups: int,
) -> Tensor:
    """In PyTorch's order of dimensions. `dilations` are those of `x` and of the kernel."""
    semantics.of_one_type(x, kernel)
    spread, dilation = (list(each or [1] * len(strides)) for each in dilations)
    edges = windows.edges_of(padding, x.shape[2:], kernel.shape[2:], strides)
    config = [(*edge, step - 1) for edge, step in zip(edges, spread, strict=True)]
    x = semantics.pad(x, x.new_zeros(()), [(0, 0, 0), (0, 0, 0), *config])
    x = torch.cat(torch.unflatten(x, 0, (batch_groups, -1)).unbind(), 1)
    zeros, groups = [0] * len(strides), feature_groups * batch_groups
    return torch.convolution(x, kernel, None, strides, zeros, dilation, False, zeros, groups)
