#include "graph/call.h"

#include <algorithm>

namespace lazuli {
namespace {

void add_to(Hash& hash, const Argument& argument, bool with_integers) {
  hash.add(static_cast<uint64_t>(argument.kind) << 8 | static_cast<uint8_t>(argument.dtype));
  if (with_integers || argument.kind != Argument::Kind::kInteger) hash.add(argument.value);
  if (argument.kind == Argument::Kind::kText) hash.add(argument.text);
  for (const Argument& item : argument.items) add_to(hash, item, with_integers);
}

void add_element_type(Hash& hash, const Layout& layout) {
  hash.add(layout.sizes.size() << 16 | static_cast<uint8_t>(layout.dtype) << 2 |
           (layout.conjugate ? 2 : 0) | (layout.negative ? 1 : 0));
}

/// For each dimension: whether it is empty, single or expanded, or else its place in memory.
void add_order(Hash& hash, const Layout& layout) {
  add_element_type(hash, layout);
  for (int64_t d = 0; d < layout.rank(); ++d) {
    int64_t kind = std::min<int64_t>(layout.sizes[d], 2);
    for (int64_t other = 0; kind > 1 && layout.strides[d] > 0 && other < layout.rank(); ++other) {
      if (layout.sizes[other] > 1 && layout.strides[other] >= layout.strides[d]) ++kind;
    }
    hash.add(kind);
  }
}

Hash hash_op(const Call& call) {
  Hash hash;
  hash.add(reinterpret_cast<uintptr_t>(call.op));
  hash.add(static_cast<uint64_t>(call.default_float));
  return hash;
}

}  // namespace

Hash hash_arguments(const Call& call, bool with_layouts) {
  Hash hash = hash_op(call);
  for (const Argument& argument : call.arguments) add_to(hash, argument, /*with_integers=*/true);
  if (!with_layouts) return hash;
  for (const Layout& layout : call.operands) {
    add_element_type(hash, layout);
    hash.add(layout.sizes);
    hash.add(layout.strides);
  }
  return hash;
}

Hash hash_structure(const Call& call) {
  Hash hash = hash_op(call);
  for (size_t i = 0; i < call.arguments.size(); ++i)
    add_to(hash, call.arguments[i], call.op->argument_names[i].starts_with("dim"));
  for (const Layout& layout : call.operands) add_order(hash, layout);
  for (const auto& [layout, operand] : call.outputs) {
    add_order(hash, layout);
    hash.add(operand);
  }
  for (const int result : call.results) hash.add(result);
  return hash;
}

bool are_equal(const Call& a, const Call& b) {
  return &a == &b || (a.op == b.op && a.operands == b.operands && a.outputs == b.outputs &&
                      a.arguments == b.arguments);
}

}  // namespace lazuli
