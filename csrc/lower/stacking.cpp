#include "lower/stacking.h"

#include <algorithm>

#include "ir/control.h"

namespace lazuli::lower {
namespace {

ir::Tensor taken_out(const Rows& rows) {
  const auto& [stack, first, count, step] = rows;
  if (step > 0 || count == 1) return ir::narrow(stack, 0, first, count);
  return ir::reverse(ir::narrow(stack, 0, first - count + 1, count), {0});
}

/// Adds one row to the last part, if it is the next one there.
void add_row(std::vector<Rows>& parts, const Scope::Row& row) {
  if (!parts.empty() && parts.back().stack.id() == row.stack.id()) {
    Rows& last = parts.back();
    if (last.count == 1) last.step = row.index < last.first ? -1 : 1;
    if (row.index == last.first + last.count * last.step) {
      ++last.count;
      return;
    }
  }
  parts.push_back({row.stack, row.index});
}

/// One stack of all the parts, whose rows are like those of `type`.
ir::Tensor joined(const std::vector<Rows>& parts, Type type) {
  ir::Tensors pieces;
  for (const Rows& part : parts) {
    type.shape[0] = part.count;
    pieces.push_back(reinterpret(taken_out(part), type));
  }
  return ir::join_rows(pieces);
}

}  // namespace

Rows stack_operands(Scope& scope, const Node& node, std::span<const int> operands) {
  const std::span<const Use> uses = scope.graph().uses_of(node);
  std::vector<Rows> parts;
  for (const int operand : operands) {
    const Scope::Row* row = scope.row_of(uses[operand].value);
    add_row(parts,
            row ? *row : Scope::Row{ir::unsqueeze(scope.operand_storage(node, operand), 0), 0});
  }
  if (parts.size() == 1) return parts[0];
  const ir::Tensor stack = joined(parts, parts[0].stack.type());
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
  const auto row_of = [&](size_t i) -> const Scope::Row* {
    const Layout& layout = call.operands[i];
    const Scope::Row* row = scope.row_of(uses[i].value);
    const bool is_whole = row != nullptr && layout.dtype == result.dtype && !layout.negative &&
                          layout.is_contiguous() &&
                          layout.covers(scope.graph().values[uses[i].value].bytes);
    return is_whole ? row : nullptr;
  };
  if (!is_real(result.dtype) ||
      std::ranges::none_of(std::views::iota(size_t{0}, uses.size()), row_of))
    return false;
  std::vector<Rows> parts;
  for (size_t i = 0; i < uses.size(); ++i) {
    const auto read = [&] {
      return ir::convert(scope.read(uses[i], call.operands[i]), result.dtype);
    };
    add_row(parts, row_of(i) ? *row_of(i) : Scope::Row{ir::unsqueeze(read(), 0), 0});
  }
  scope.define(node.first_output, result, joined(parts, {result.dtype, result.sizes}));
  return true;
}

}  // namespace lazuli::lower
