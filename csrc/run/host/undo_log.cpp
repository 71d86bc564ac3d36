#include "run/host/undo_log.h"

#include <ATen/ops/index.h>
#include <ATen/ops/index_put.h>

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

/// `at::index` copies single elements, where `index_select` copies whole rows.
at::Tensor slices_at(const at::Tensor& target,
                     const c10::List<std::optional<at::Tensor>>& indices) {
  const std::optional<at::Tensor> rows = indices.size() == 1 ? indices.get(0) : std::nullopt;
  if (!rows || rows->dim() != 1 || rows->scalar_type() != at::kLong)
    return at::index(target, indices);
  return target.index_select(0, rows->where(rows->ge(0), rows->add(target.size(0))));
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
    share *= static_cast<double>(call.operands[indices[dim].value].numel()) /
             static_cast<double>(target.size(dim));
  }
  return share <= 0.125;
}

void UndoLog::save(const Call& call, std::span<const at::Tensor> operands) {
  static metrics::Counter& saved = metrics::counter("SlicesSaved");
  Entry entry;
  entry.target = operands[0];
  for (const Argument& index : indices_of(call)) {
    const bool is_given = index.kind == Argument::Kind::kTensor;
    entry.indices.push_back(is_given ? std::optional(operands[index.value]) : std::nullopt);
  }
  entry.slices = slices_at(entry.target, entry.indices);
  entries_.push_back(std::move(entry));
  ++saved;
}

void UndoLog::restore() {
  for (Entry& entry : std::views::reverse(entries_))
    at::index_put_(entry.target, entry.indices, entry.slices);
  entries_.clear();
}

}  // namespace lazuli::run
