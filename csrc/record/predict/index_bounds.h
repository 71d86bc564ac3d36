#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "lower/registry.h"
#include "run/host/job.h"

/// Labels, tokens and positions nearly always come from the host, where their extremes are cheap to
/// find. An op whose indices are thus known to be valid cannot fail, so the step needs no check
/// and may update its weights in place at once.
namespace lazuli::record {

using lower::IndexBound;

bool admits(const IndexBound& bound, const run::IntegerRange& range);

/// The range of a dense CPU tensor; nothing unless it could hold indices.
std::optional<run::IntegerRange> range_of(const at::Tensor& tensor);

}  // namespace lazuli::record
