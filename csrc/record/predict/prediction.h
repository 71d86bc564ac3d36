#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "record/predict/index_bounds.h"
#include "record/predict/invocation.h"

namespace lazuli::record {

/// What eager would return for a call, learnt without its data.
///
/// PyTorch's Meta kernels accept calls that eager refuses, give other strides, are often Python and
/// sometimes missing. So the CPU kernel itself is probed, once per signature, on made-up data.
struct Prediction {
  /// Null if the kernel refused the made-up data. The call must then run now, on its own data,
  /// which either raises eager's error or shows that there is none.
  std::shared_ptr<const Call> call;
  /// Per return value: the length of the list, or nothing for a tensor.
  std::vector<std::optional<size_t>> list_lengths;
  /// Whether the kernel gave an `out=` argument the layout that is now in `call->outputs`.
  bool resizes = false;
  bool may_fail = false;
  /// The only ways in which it may fail, if they are known.
  std::vector<IndexBound> bounds;
};

std::shared_ptr<const Prediction> predict(const Invocation& invocation);

}  // namespace lazuli::record
