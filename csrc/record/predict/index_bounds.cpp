#include "record/predict/index_bounds.h"

#include <algorithm>
#include <limits>
#include <span>

namespace lazuli::record {
namespace {

bool is_tensor(const Argument* argument) {
  return argument != nullptr && argument->kind == Argument::Kind::kTensor;
}

int64_t size_of(const Call& call, std::string_view name, int64_t dim) {
  const Layout& layout = call.operands[call.find(name)->value];
  return layout.rank() == 0 ? 1 : layout.sizes[(dim + layout.rank()) % layout.rank()];
}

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

std::vector<IndexBound> index_bounds(const Call& call) {
  const std::string& family = call.op->family;
  const Argument* indices = call.find("indices");
  const auto operand = [](const Argument* argument) {
    return static_cast<size_t>(argument->value);
  };
  if (family == "embedding" && is_tensor(indices) && is_tensor(call.find("weight"))) {
    return {{operand(indices), 0, size_of(call, "weight", 0)}};
  }
  if (family == "embedding_dense_backward" && is_tensor(indices)) {
    return {{operand(indices), 0, call.find("num_weights")->value}};
  }
  if (!is_tensor(call.find("self"))) return {};
  if (family.starts_with("nll_loss") && is_tensor(call.find("target"))) {
    const int64_t classes = size_of(call, "self", family.starts_with("nll_loss2d") ? 1 : -1);
    return {{operand(call.find("target")), 0, classes, call.find("ignore_index")->value}};
  }
  if (is_tensor(call.find("index")) && call.find("dim") != nullptr) {
    const int64_t size = size_of(call, "self", call.find("dim")->value);
    return {{operand(call.find("index")), family == "index_fill" ? -size : 0, size}};
  }
  if (indices == nullptr || indices->kind != Argument::Kind::kList) return {};
  std::vector<IndexBound> bounds;
  for (int64_t dim = 0; dim < std::ssize(indices->items); ++dim) {
    const Argument& index = indices->items[dim];
    if (index.is_number()) return {};
    const int64_t size = size_of(call, "self", dim);
    if (is_tensor(&index)) bounds.push_back({operand(&index), -size, size});
  }
  return bounds;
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
