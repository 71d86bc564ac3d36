#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "lower/standalone.h"
#include "record/predict/invocation.h"
#include "record/trace/inspection.h"

/// Recorded ops as functions for use outside Lazuli. Nothing is launched. What cannot be written so
/// raises `c10::NotImplementedError`.
namespace lazuli::record::exporting {

using Tensors = std::vector<at::Tensor>;

/// The pending ops that compute `tensors`, and a tensor for each of its arguments. Those are the
/// computed storages that the ops read, in the order of their first use.
std::pair<std::string, Tensors> of_pending(const Selection& tensors);

/// A tensor on the current device that is laid out as the dense `example`, and has no data. Nor
/// has what is computed from it. Only a read of one raises.
at::Tensor placeholder(const at::Tensor& example);

/// Calls `function` on device tensors that have the dense layouts of `examples` and no data. Its
/// ops go to a trace of their own, which never runs.
lower::Standalone of_function(const std::function<Tensors(const Tensors&)>& function,
                              const Tensors& examples);

/// Takes the place of `Session::record` inside such a call.
void record(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs);

}  // namespace lazuli::record::exporting
