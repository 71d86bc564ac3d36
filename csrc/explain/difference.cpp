#include "explain/difference.h"

#include <algorithm>
#include <optional>

#include "support/error.h"

namespace lazuli::explain {
namespace {

template <class Items, class Write>
std::string list_text(const Items& items, Write write) {
  std::string text;
  for (const auto& item : items) text += concat(text.empty() ? "" : ", ", write(item));
  return '[' + text + ']';
}

std::string shape_text(const Shape& shape) { return list_text(shape, std::identity()); }

std::string dtype_text(const Layout& layout) {
  const DType dtype = layout.dtype;
  if (dtype == DType::kBool) return "bool";
  if (!is_real(dtype)) return concat("a type of ", layout.item_size, " bytes");
  const char* family = dtype == DType::kBF16      ? "bfloat"
                       : is_float(dtype)          ? "float"
                       : is_signed_integer(dtype) ? "int"
                                                  : "uint";
  return concat(family, 8 * layout.item_size);
}

std::string argument_text(const Argument& argument) {
  using enum Argument::Kind;
  switch (argument.kind) {
    case kNone:
    case kNoTensor:
      return "None";
    case kBool:
      return argument.value != 0 ? "True" : "False";
    case kInteger:
      return std::to_string(argument.value);
    case kText:
      return argument.text;
    case kList:
      if (std::ranges::count(argument.items, kTensor, &Argument::kind) > 0)
        return concat(argument.items.size(), " tensors");
      return list_text(argument.items, argument_text);
    case kTensor:
      return "tensor";
    default:
      return is_float(argument.dtype) ? "float" : "int";
  }
}

std::optional<Difference> compare(const Layout& a, const Layout& b, std::string_view what) {
  const auto change = [&](const char* kind, const std::string& part, const auto& x, const auto& y) {
    return Difference{.kind = kind, .text = concat(part, " of ", what, ": ", x, " -> ", y)};
  };
  if (a.rank() != b.rank())
    return change("shape", "shape", shape_text(a.sizes), shape_text(b.sizes));
  for (int64_t d = 0; d < a.rank(); ++d) {
    if (a.sizes[d] != b.sizes[d]) return change("shape", concat("dim ", d), a.sizes[d], b.sizes[d]);
  }
  if (a.dtype != b.dtype) return change("layout", "dtype", dtype_text(a), dtype_text(b));
  if (a.strides == b.strides) return std::nullopt;
  return change("layout", "strides", shape_text(a.strides), shape_text(b.strides));
}

/// Pairs the origins that only one of the graphs has, in order, by the line that made them.
std::optional<Difference> compare_origins(const Occurrence& before, const Occurrence& after) {
  std::vector<OriginPtr> unpaired = before.origins;
  std::erase_if(unpaired,
                [&](const OriginPtr& o) { return std::ranges::count(after.origins, o) > 0; });
  for (const OriginPtr& origin : after.origins) {
    const auto partner = std::ranges::find_if(unpaired, [&](const OriginPtr& other) {
      return other->line == origin->line && other->sliced == origin->sliced;
    });
    if (partner == unpaired.end() || std::ranges::count(before.origins, origin) > 0) continue;
    if (auto difference = compare((*partner)->layout, origin->layout, "this input")) {
      difference->line = origin->line;
      return difference;
    }
    unpaired.erase(partner);
  }
  return std::nullopt;
}

/// Of two calls of one op.
Difference compare(const Call& a, const Call& b) {
  const std::string& op = b.op->name;
  for (size_t i = 0; a.operands.size() == b.operands.size() && i < a.operands.size(); ++i) {
    if (auto found = compare(a.operands[i], b.operands[i], "this input of " + op)) return *found;
  }
  for (size_t i = 0; i < a.arguments.size(); ++i) {
    const std::string x = argument_text(a.arguments[i]), y = argument_text(b.arguments[i]);
    if (x == y) continue;
    return {"argument",
            concat("argument `", b.op->argument_names[i], "` of ", op, ": ", x, " -> ", y)};
  }
  for (size_t i = 0; i < std::min(a.outputs.size(), b.outputs.size()); ++i) {
    if (auto found = compare(a.outputs[i].layout, b.outputs[i].layout, "the result of " + op))
      return *found;
  }
  return {"argument", "the type of an argument of " + op};
}

/// Of the nodes at one position, where all earlier ones are the same.
std::optional<Difference> compare_node(const Occurrence& before, const Occurrence& after,
                                       size_t id) {
  const Graph &old_graph = *before.graph, &graph = *after.graph;
  const Node &a = old_graph.nodes[id], &b = graph.nodes[id];
  const std::string& op = b.call->op->name;
  if (a.call->op != b.call->op) {
    return Difference{"ops", concat("the op at this point: ", a.call->op->name, " -> ", op, ", of ",
                                    old_graph.nodes.size(), " -> ", graph.nodes.size(), " ops")};
  }
  if (a.call->hash != b.call->hash) {
    return compare_origins(before, after).value_or(compare(*a.call, *b.call));
  }
  for (size_t i = 0; i < b.call->operands.size(); ++i) {
    const ValueId x = old_graph.uses_of(a)[i].value, y = graph.uses_of(b)[i].value;
    if (x != y) return Difference{"ops", concat("which tensor is input ", i, " of ", op)};
    if (y == kNone || old_graph.values[x].bytes == graph.values[y].bytes) continue;
    return compare_origins(before, after)
        .value_or(
            Difference{"shape", concat("bytes in the storage under this input of ", op, ": ",
                                       old_graph.values[x].bytes, " -> ", graph.values[y].bytes)});
  }
  return std::nullopt;
}

Difference at(const Node& node, Difference difference) {
  difference.op_line = node.source_line;
  if (difference.line == nullptr) difference.line = node.source_line;
  return difference;
}

}  // namespace

Difference first_difference(const Occurrence& before, const Occurrence& after) {
  const Graph &a = *before.graph, &b = *after.graph;
  const size_t common = std::min(a.nodes.size(), b.nodes.size());
  const bool is_as_long = a.nodes.size() == b.nodes.size();
  size_t id = 0;
  for (; id < common; ++id) {
    std::optional<Difference> found = compare_node(before, after, id);
    if (!found) continue;
    // If no input has changed, a shape may differ because another layer has taken this place.
    if (found->kind != "ops" && found->line == nullptr) {
      if (!is_as_long) break;
      const Label was = a.nodes[id].source_line, is = b.nodes[id].source_line;
      if (was != nullptr && is != nullptr && was != is)
        found = {"ops", concat("which line calls this ", b.nodes[id].call->op->name)};
    }
    return at(b.nodes[id], std::move(*found));
  }
  if (!is_as_long) {
    return at((a.nodes.size() > common ? a : b).nodes[id],
              {"ops", concat("the number of ops: ", a.nodes.size(), " -> ", b.nodes.size())});
  }
  std::vector<ValueId> changed;
  std::ranges::set_symmetric_difference(a.outputs, b.outputs, std::back_inserter(changed));
  if (changed.empty()) return {"ops", "which indices have to be checked on the device"};
  const Node& producer = b.nodes[b.values[changed[0]].producer];
  return at(producer, {"outputs", concat("whether the result of ", producer.call->op->name,
                                         " is still referred to when the step ends")});
}

}  // namespace lazuli::explain
