#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/control.h"
#include "record/predict/invocation.h"
#include "run/host/job.h"

/// Loops and branches that depend on data. Their functions are called once, and their ops go to a
/// body, which may read any tensor but write only its own. They bypass autograd. What no body can
/// hold raises `c10::NotImplementedError`, and then nothing has been recorded.
namespace lazuli::record::control {

using Tensors = std::vector<at::Tensor>;

/// Replaces `state` by `body(state)` for as long as its first tensor, a 0-dim bool, holds. Its
/// second is a 0-dim int64, by which an iteration gets its own random numbers if it `varies_draws`.
Tensors while_loop(const std::function<Tensors(const Tensors&)>& body, const Tensors& state,
                   bool varies_draws);

/// The results of one of the functions, as `predicate`, a 0-dim bool, says.
Tensors cond(const at::Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

/// The ops of a function, with the numbers and the values from outside that they read when it was
/// called. Whatever has become of those since, it computes the same.
class Routine {
 public:
  using Function = std::function<Tensors(const Tensors&)>;

  /// Calls `forward` on tensors like `examples`, and then `backward` on tensors like its results.
  /// The second routine takes the arguments of both, and is left out if `backward` gives nothing.
  static std::pair<Routine, std::optional<Routine>> capture(int device, const Tensors& examples,
                                                            const Function& forward,
                                                            const Function& backward);

  /// Records its ops again. That must be inside the function of a loop, a branch or a routine.
  Tensors operator()(const Tensors& arguments) const;
  /// False if it surely draws no random numbers.
  bool may_draw() const { return !keys_.empty(); }
  /// Whether they have the same ops, numbers and values. It may have to read those.
  bool equals(const Routine& other) const;

 private:
  void record(const Node& node, std::vector<run::ValuePtr>& values) const;

  int device_ = 0;
  Control::Body body_;  ///< a parameter that has no operand is the next argument
  std::vector<run::ValuePtr> operands_;
  std::vector<Layout> arguments_, results_;
  std::vector<int64_t> keys_;
  size_t outer_depth_ = 0;  ///< how many iterations it was captured in
};

/// Takes the place of `Session::record` inside such a function, or inside an export.
void record_apart(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs);

}  // namespace lazuli::record::control
