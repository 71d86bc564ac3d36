#include "lower/body_scope.h"

#include <algorithm>

#include "ir/control.h"
#include "lower/op.h"
#include "support/random_bits.h"

namespace lazuli::lower {
namespace {

/// `shape` as rows of so many elements, with as many of its own dimensions as they hold.
Shape in_rows(Shape shape, int64_t row) {
  const int64_t count = element_count(shape) / row;
  while (element_count(shape) > row) shape.erase(shape.begin());
  if (element_count(shape) != row) shape = {row};
  shape.insert(shape.begin(), count);
  return shape;
}

}  // namespace

BodyScope::BodyScope(Scope& outer, const Node& node, const Control::Body& body,
                     const Target& target, Tensor iteration)
    : Scope(outer, body.graph, target),
      outer_(outer),
      node_(node),
      body_(body),
      iteration_(std::move(iteration)) {}

Tensor BodyScope::read(const Use& use, const Layout& layout) {
  const Tensor x = read_in_row(use, layout);
  return x ? x : Scope::read(use, layout);
}

/// No tensor, unless each iteration reads the same part of the next row of a storage. A run-time
/// offset would give that too, but would flatten the storage, which undoes its sharding.
Tensor BodyScope::read_in_row(const Use& use, const Layout& layout) {
  if (use.value == kNone || !use.reads || layout.numel() == 0 || !is_changing(use.offset))
    return {};
  const std::vector<NumberId> ids = outer_numbers(node_, body_, use.offset);
  if (ids.size() < 2 ||
      std::ranges::any_of(ids, [&](NumberId id) { return outer_.is_changing(id); }))
    return {};
  const std::vector<int64_t>& offsets = outer_.graph().numbers;
  const int64_t first = offsets[ids[0]], step = offsets[ids[1]] - first, row = std::abs(step);
  const Tensor all = storage(use.value);
  if (row == 0 || all.dtype() != layout.dtype || all.numel() % row != 0 ||
      first % row + layout.span() > row) {
    return {};
  }
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (offsets[ids[i]] != first + i * step) return {};
  }
  for (const NumberId id : ids) outer_.assume(id);
  const Tensor index = iteration_ * (step / row) + first / row;
  return read_view(ir::row_at(ir::reshape(all, in_rows(all.shape(), row)), index), layout,
                   {.fixed = first % row});
}

Tensor BodyScope::pick(std::span<const NumberId> ids, const Tensor& index, bool is_real) {
  const int64_t count = node_.call->control->count;
  std::vector<NumberId> table;
  for (const NumberId id : ids)
    std::ranges::copy(outer_numbers(node_, body_, id), std::back_inserter(table));
  const Tensor place = count == 1 ? index : index ? index * count + iteration_ : iteration_;
  Tensor x = outer_.pick(table, place, is_real);
  if (std::ranges::count(body_.keys, ids[0]) == 0) return x;
  const Tensor key = ir::convert(x, DType::kU64);
  return ir::convert(key_of_iteration(key, ir::convert(iteration_, DType::kU64)), DType::kI64);
}

int64_t BodyScope::assume(NumberId id) {
  if (differs(outer_.graph(), node_, body_, id))
    throw Unsupported("a number that it compiles in differs between iterations");
  int64_t bits = 0;
  for (const NumberId each : outer_numbers(node_, body_, id)) bits = outer_.assume(each);
  return bits;
}

}  // namespace lazuli::lower
