#pragma once

#include <memory>

#include "plan/base/rewriter.h"

namespace lazuli {

inline Layout dense(const Shape& sizes, DType dtype = DType::kF32) {
  Layout layout{dtype, byte_size(dtype), sizes, Shape(sizes.size(), 1)};
  for (int64_t d = layout.rank() - 1; d > 0; --d)
    layout.strides[d - 1] = layout.strides[d] * sizes[d];
  return layout;
}

/// Writes graphs as the recorder would, for ops whose arguments are all tensors.
class Recording {
 public:
  ValueId input(const Layout& layout) {
    return graph_.inputs.emplace_back(add_value(layout, kNone));
  }

  ValueId call(const std::string& family,
               const std::vector<std::pair<std::string, ValueId>>& arguments,
               const Layout& result) {
    Operator op{.name = "aten::" + family, .family = family};
    Call call{.outputs = {{result}}, .results = {0}};
    const auto first_use = static_cast<int32_t>(graph_.uses.size());
    for (const auto& [name, value] : arguments) {
      op.argument_names.push_back(name);
      call.arguments.push_back(
          {.kind = Argument::Kind::kTensor, .value = std::ssize(call.operands)});
      call.operands.push_back(layouts_[value]);
      graph_.uses.push_back({.value = value});
    }
    call.op = plan::made_up(op);
    call.hash = hash_arguments(call, /*with_layouts=*/true);
    call.structure = hash_structure(call);
    const ValueId value = add_value(result, static_cast<NodeId>(graph_.nodes.size()));
    graph_.nodes.push_back({.call = std::make_shared<const Call>(call),
                            .first_use = first_use,
                            .first_output = value});
    return value;
  }
  ValueId unary(const std::string& family, ValueId x) {
    return call(family, {{"self", x}}, Layout(layouts_[x]));
  }

  std::shared_ptr<const Graph> returning(std::vector<ValueId> outputs) {
    graph_.outputs = std::move(outputs);
    return std::make_shared<const Graph>(graph_);
  }

 private:
  ValueId add_value(const Layout& layout, NodeId producer) {
    graph_.values.push_back({.bytes = layout.bytes(), .producer = producer});
    layouts_.push_back(layout);
    return static_cast<ValueId>(layouts_.size()) - 1;
  }

  Graph graph_{.numbers = {0}};  // Every operand's offset.
  std::vector<Layout> layouts_;
};

}  // namespace lazuli
