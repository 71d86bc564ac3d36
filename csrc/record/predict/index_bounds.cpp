#include "record/predict/index_bounds.h"

#include <algorithm>
#include <limits>
#include <span>

namespace lazuli::record {
namespace {

template <class T>
run::IntegerRange find_range(DType dtype, std::span<const T> values) {
  const auto [min, max] = std::ranges::minmax(values);
  int64_t second_min = std::numeric_limits<int64_t>::max();
  for (const T value : values) {
    if (value != min) second_min = std::min<int64_t>(second_min, value);
  }
  return {.dtype = dtype, .min = min, .max = max, .second_min = second_min, .is_exact = true};
}

}  // namespace

bool admits(const IndexBound& bound, const run::IntegerRange& range) {
  const int64_t min = range.min == bound.ignored ? range.second_min : range.min;
  return min >= bound.begin &&
         (range.max < bound.end || (range.max == bound.ignored && min >= range.max));
}

std::optional<run::IntegerRange> range_of(const at::Tensor& tensor) {
  const auto count = static_cast<size_t>(tensor.numel());
  if (count > 0 && tensor.scalar_type() == at::kLong) {
    return find_range(DType::kI64, std::span(tensor.const_data_ptr<int64_t>(), count));
  }
  if (count > 0 && tensor.scalar_type() == at::kInt) {
    return find_range(DType::kI32, std::span(tensor.const_data_ptr<int32_t>(), count));
  }
  return std::nullopt;
}

}  // namespace lazuli::record
