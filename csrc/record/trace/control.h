#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "record/predict/invocation.h"

/// Loops and branches that depend on data. Their functions are called once, and their ops go to a
/// body, which may read any tensor but write only its own. They bypass autograd. What no body can
/// hold raises `c10::NotImplementedError`, and then nothing has been recorded.
namespace lazuli::record::control {

using Tensors = std::vector<at::Tensor>;

/// Replaces `state` by `body(state)` for as long as its first tensor, a 0-dim bool, holds.
Tensors while_loop(const std::function<Tensors(const Tensors&)>& body, const Tensors& state);

/// The results of one of the functions, as `predicate`, a 0-dim bool, says.
Tensors cond(const at::Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

/// Takes the place of `Session::record` inside such a function, or inside an export.
void record_apart(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs);

}  // namespace lazuli::record::control
