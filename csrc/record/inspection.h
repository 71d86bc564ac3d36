#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

/// The pending ops that some tensors depend on, as text. Nothing is launched.
namespace lazuli::record {

std::string graph_text(const std::vector<at::Tensor>& tensors);
/// One module per region: a single one, unless an op has no lowering.
std::string stablehlo_text(const std::vector<at::Tensor>& tensors);

}  // namespace lazuli::record
