#include "run/host/undo_log.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "support/metrics.h"

namespace lazuli::run {
namespace {

/// One for each of the target's first dimensions, as `index_put` takes them.
std::vector<Argument> indices_of(const Call& call) {
  if (const Argument* indices = call.find("indices")) return indices->items;
  std::vector<Argument> indices(
      at::maybe_wrap_dim(call.find("dim")->value, call.operands[0].rank()));
  indices.push_back(*call.find("index"));
  return indices;
}

/// Where each slice begins, in elements. An index that is out of range stands for the nearest one,
/// since the call is going to fail.
std::vector<int64_t> slice_starts(const Layout& target, std::span<const Argument> indices,
                                  std::span<const at::Tensor> operands) {
  std::vector<at::Tensor> given;
  for (const Argument& index : indices)
    given.push_back(index.kind == Argument::Kind::kTensor ? operands[index.value] : at::Tensor());
  given = at::expand_outplace(given);
  std::vector<int64_t> starts;
  for (int64_t dim = 0; dim < std::ssize(given); ++dim) {
    if (!given[dim].defined()) continue;
    const at::Tensor index = given[dim].to(at::kLong).contiguous();
    const int64_t *next = index.const_data_ptr<int64_t>(), size = target.size(dim);
    starts.resize(index.numel());
    for (int64_t& start : starts)
      start += (std::clamp(*next++, -size, size - 1) + size) % size * target.strides[dim];
  }
  return starts;
}

}  // namespace

bool UndoLog::suits(const Call& call) {
  constexpr int64_t kWorthSaving = 32 << 10;  // bytes
  const std::string& name = call.op->name;
  if (name != "aten::index_copy_" && name != "aten::index_add_" && name != "aten::index_put_" &&
      name != "aten::_index_put_impl_") {
    return false;
  }
  const Layout& target = call.operands[0];
  if (math_type(target.dtype) != DType::kF32 || target.bytes() < kWorthSaving || !target.is_dense())
    return false;
  double share = 1;  // of the target, at most
  const std::vector<Argument> indices = indices_of(call);
  for (int64_t dim = 0; dim < std::ssize(indices); ++dim) {
    if (indices[dim].is_number()) return false;
    if (indices[dim].kind != Argument::Kind::kTensor) continue;
    const Layout& index = call.operands[indices[dim].value];
    if (index.dtype != DType::kI64 && index.dtype != DType::kI32) return false;
    share *= static_cast<double>(index.numel()) / static_cast<double>(target.size(dim));
  }
  return share <= 0.125;
}

void UndoLog::save(const Call& call, std::span<const at::Tensor> operands) {
  static metrics::Counter& saved = metrics::counter("SlicesSaved");
  const Layout& target = call.operands[0];
  const std::vector<Argument> indices = indices_of(call);
  Entry entry{operands[0], slice_starts(target, indices, operands), {}};
  // A slice's innermost dimensions make a run, and the others multiply the runs.
  int64_t run = 1;
  const Shape order = target.memory_order();
  for (const int64_t dim : std::views::reverse(order)) {
    if (dim < std::ssize(indices) && indices[dim].kind == Argument::Kind::kTensor) continue;
    if (target.strides[dim] == run) {
      run *= target.size(dim);
      continue;
    }
    for (int64_t i = 0, count = std::ssize(entry.starts); i < (target.size(dim) - 1) * count; ++i)
      entry.starts.push_back(entry.starts[i] + target.strides[dim]);
  }
  const auto* first = static_cast<const char*>(entry.target.const_data_ptr());
  entry.runs.reserve(entry.starts.size() * run * target.item_size);
  for (int64_t& start : entry.starts) {
    start *= target.item_size;
    entry.runs.insert(entry.runs.end(), first + start, first + start + run * target.item_size);
  }
  entries_.push_back(std::move(entry));
  ++saved;
}

void UndoLog::restore() {
  for (const auto& [target, starts, runs] : std::views::reverse(entries_)) {
    for (size_t i = 0; i < starts.size(); ++i) {
      const size_t bytes = runs.size() / starts.size();
      std::memcpy(static_cast<char*>(target.data_ptr()) + starts[i], &runs[i * bytes], bytes);
    }
  }
  entries_.clear();
}

}  // namespace lazuli::run
