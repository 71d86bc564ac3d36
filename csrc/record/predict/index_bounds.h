#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "run/host/job.h"

/// Labels, tokens and positions nearly always come from the host, where their extremes are cheap to
/// find. An op whose indices are thus known to be valid cannot fail, so the step needs no check
/// and may update its weights in place at once.
namespace lazuli::record {

/// The values that an op accepts in one of its operands.
struct IndexBound {
  size_t operand;
  int64_t begin, end;
  std::optional<int64_t> ignored;

  bool admits(const run::IntegerRange& range) const {
    const int64_t min = range.min == ignored ? range.second_min : range.min;
    return min >= begin && (range.max < end || (range.max == ignored && min >= range.max));
  }
};

/// Empty unless bad indices are the only way for this call to fail.
std::vector<IndexBound> index_bounds(const Call& call);

/// The range of a dense CPU tensor; nothing unless it could hold indices.
std::optional<run::IntegerRange> range_of(const at::Tensor& tensor);

}  // namespace lazuli::record
