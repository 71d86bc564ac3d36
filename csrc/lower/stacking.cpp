#include "lower/stacking.h"

#include <algorithm>
#include <numeric>

#include "ir/control.h"

namespace lazuli::lower {
namespace {

ir::Tensor taken_out(const Rows& rows) {
  const auto& [stack, first, count, step] = rows;
  if (step > 0 || count == 1) return ir::narrow(stack, 0, first, count);
  return ir::reverse(ir::narrow(stack, 0, first - count + 1, count), {0});
}

}  // namespace

Rows stack_operands(Scope& scope, const Node& node, std::span<const int> operands) {
  const std::span<const Use> uses = scope.graph().uses_of(node);
  std::vector<Rows> parts;
  for (const int operand : operands) {
    const Scope::Row* row = scope.row_of(uses[operand].value);
    if (row == nullptr) {
      parts.push_back({ir::unsqueeze(scope.operand_storage(node, operand), 0)});
      continue;
    }
    if (!parts.empty() && parts.back().stack.id() == row->stack.id()) {
      Rows& last = parts.back();
      if (last.count == 1) last.step = row->index < last.first ? -1 : 1;
      if (row->index == last.first + last.count * last.step) {
        ++last.count;
        continue;
      }
    }
    parts.push_back({row->stack, row->index});
  }
  if (parts.size() == 1) return parts[0];

  ir::Tensors pieces;
  Type type = parts[0].stack.type();
  for (const Rows& part : parts) {
    type.shape[0] = part.count;
    pieces.push_back(reinterpret(taken_out(part), type));
  }
  const ir::Tensor stack = ir::join_rows(pieces);
  for (int64_t i = 0; i < std::ssize(operands); ++i)
    scope.define_row(uses[operands[i]].value, {stack, i});
  return {stack, 0, std::ssize(operands)};
}

bool lower_stack_of_rows(Scope& scope, const Node& node) {
  const Call& call = *node.call;
  if (call.op->name != "aten::stack" || !call.op->overload.empty() || call.find("dim")->value != 0)
    return false;
  const std::span<const Use> uses = scope.graph().uses_of(node);
  const Layout& result = call.outputs[0].layout;
  std::vector<int> operands(uses.size());
  std::iota(operands.begin(), operands.end(), 0);
  const auto is_whole = [&](int i) {
    const Layout& layout = call.operands[i];
    return uses[i].value != kNone && layout.dtype == result.dtype && !layout.negative &&
           layout.is_contiguous() && layout.covers(scope.graph().values[uses[i].value].bytes);
  };
  const auto is_row = [&](const Use& use) { return scope.row_of(use.value) != nullptr; };
  if (!is_real(result.dtype) || std::ranges::none_of(uses, is_row) ||
      !std::ranges::all_of(operands, is_whole)) {
    return false;
  }
  const ir::Tensor x = taken_out(stack_operands(scope, node, operands));
  scope.define(node.first_output, result, reinterpret(x, {result.dtype, result.sizes}));
  return true;
}

}  // namespace lazuli::lower
