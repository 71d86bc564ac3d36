#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "record/base/devices.h"
#include "support/hash.h"

/// The pending ops that some tensors depend on, as text or as a hash. Nothing is launched.
namespace lazuli::record {

/// Nothing stands for all tensors.
using Selection = std::optional<std::vector<at::Tensor>>;

/// Whose trace a selection refers to.
inline int device_of(const Selection& tensors) {
  return tensors && !tensors->empty() ? tensors->front().get_device() : current_device;
}

std::string graph_text(const Selection& tensors);
/// Equal in all processes whose tensors come from the same ops on inputs of the same layouts and
/// shardings. Other pending ops, data and numbers do not count.
Hash graph_hash(const std::vector<at::Tensor>& tensors);
/// For Graphviz.
std::string graph_dot(const Selection& tensors);
/// One module per region: a single one, unless an op has no lowering.
std::string stablehlo_text(const Selection& tensors);

}  // namespace lazuli::record
