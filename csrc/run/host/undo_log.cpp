#include "run/host/undo_log.h"

#include <ATen/ops/index.h>
#include <ATen/ops/index_put.h>

#include <ranges>

#include "support/metrics.h"

namespace lazuli::run {

bool UndoLog::suits(const Call& call) {
  constexpr int64_t kWorthSaving = 32 << 10;  // bytes
  const std::string& name = call.op->name;
  if (name != "aten::index_copy_" && name != "aten::index_put_" && name != "aten::_index_put_impl_")
    return false;
  const Layout& target = call.operands[0];
  const auto rest = std::span(call.operands).subspan(1);
  const auto is_small = [&](const Layout& x) { return 8 * x.numel() <= target.numel(); };
  const auto is_plain = [](const Argument& argument) { return !argument.is_number(); };
  const Argument& indices = *call.find(name == "aten::index_copy_" ? "index" : "indices");
  return math_type(target.dtype) == DType::kF32 && target.bytes() >= kWorthSaving &&
         target.is_dense() && std::ranges::all_of(rest, is_small) && is_plain(indices) &&
         std::ranges::all_of(indices.items, is_plain);
}

void UndoLog::save(const Call& call, std::span<const at::Tensor> operands) {
  static metrics::Counter& saved = metrics::counter("SlicesSaved");
  Entry entry;
  entry.target = operands[0];
  if (const Argument* indices = call.find("indices")) {
    for (const Argument& item : indices->items) {
      entry.indices.push_back(item.kind == Argument::Kind::kTensor
                                  ? std::optional(operands[item.value])
                                  : std::nullopt);
    }
  } else {
    entry.indices.resize(at::maybe_wrap_dim(call.find("dim")->value, entry.target.dim()));
    entry.indices.push_back(operands[call.find("index")->value]);
  }
  entry.slices = at::index(entry.target, entry.indices);
  entries_.push_back(std::move(entry));
  ++saved;
}

void UndoLog::restore() {
  for (Entry& entry : std::views::reverse(entries_))
    at::index_put_(entry.target, entry.indices, entry.slices);
  entries_.clear();
}

}  // namespace lazuli::run
