#include "lower/control.h"

#include <algorithm>

#include "ir/control.h"
#include "lower/body_scope.h"
#include "lower/stacking.h"

namespace lazuli::lower {
namespace {

using ir::Tensor;
using ir::Tensors;

Type type_of(const Layout& layout) { return {layout.dtype, layout.sizes}; }

class ControlWriter {
 public:
  ControlWriter(Scope& scope, const Node& node, LowerNode lower_node)
      : scope_(scope),
        node_(node),
        call_(*node.call),
        control_(*call_.control),
        lower_node_(lower_node) {}

  void write_branch() {
    const auto branch = [&](const Control::Body& body) {
      Tensors inputs;
      for (const Control::Parameter& parameter : body.parameters)
        inputs.push_back(scope_.operand_storage(node_, parameter.operands[0]));
      return [this, &body, inputs] {
        Tensors results = run(body, inputs, {});
        for (size_t i = 0; i < call_.outputs.size(); ++i)
          results[i] = reinterpret(results[i], type_of(call_.outputs[i].layout));
        return results;
      };
    };
    const auto if_false = branch(control_.bodies[0]), if_true = branch(control_.bodies[1]);
    const Tensor predicate = reinterpret(scope_.operand_storage(node_, 0), {DType::kBool, {}});
    const Tensors results = ir::branch(predicate, if_true, if_false);
    for (const ValueId value : Graph::outputs_of(node_))
      scope_.storage(value) = results[value - node_.first_output];
    if (node_.may_fail) scope_.require(results.back());
  }

  void write_loop() {
    for (const Control::Parameter& parameter : body().parameters) add_source(parameter);
    const std::vector<int> slots = add_outputs();
    const int verdict = node_.may_fail ? add_slot(truth(), body().graph.outputs.size()) : kNone;

    const auto goes_on = [&](const Tensor& i, const Tensors& state) {
      if (control_.kind == Control::Kind::kScan) return i < control_.count;
      return verdict == kNone ? state[0] : state[0] & state[verdict];
    };
    const Tensors last =
        ir::repeat_while(goes_on, state_, [&](const Tensor& i, const Tensors& state) {
          Tensors next = advance(i, state);
          if (verdict != kNone) next[verdict] = next[verdict] & state[verdict];
          return next;
        });

    for (const ValueId value : Graph::outputs_of(node_)) {
      const int slot = slots[value - node_.first_output];
      if (slot == kNone) continue;
      if (slots_[slot].is_stack) {
        scope_.define_row(value,
                          {last[slot], control_.results[value - node_.first_output].iteration});
      } else {
        scope_.storage(value) = last[slot];
      }
    }
    if (verdict != kNone) scope_.require(last[verdict]);
  }

 private:
  /// One tensor of a loop's state: the latest value of one of the body's results, or all of them.
  struct Slot {
    size_t result;
    bool is_stack;

    bool operator==(const Slot&) const = default;
  };

  /// What an iteration takes for a parameter: a slot, or else a row, or else the same each time.
  struct Source {
    int slot = kNone;
    Rows rows;
    Tensor shared;
  };

  const Control::Body& body() const { return control_.bodies[0]; }
  Tensor truth() { return ir::scalar(scope_.builder(), DType::kBool, 1); }

  int add_slot(const Tensor& initial, size_t result, bool is_stack = false) {
    state_.push_back(initial);
    slots_.push_back({result, is_stack});
    return static_cast<int>(slots_.size()) - 1;
  }

  void add_source(const Control::Parameter& parameter) {
    const int first = parameter.operands[0];
    if (parameter.operands.size() > 1) {
      sources_.push_back({.rows = stack_operands(scope_, node_, parameter.operands)});
    } else if (const Tensor x = scope_.operand_storage(node_, first); parameter.result == kNone) {
      sources_.push_back({.shared = x});
    } else {
      // A layout of one dimension may only be that of a part of the storage.
      const Layout& layout = call_.operands[first];
      const Type type = layout.rank() == 1 ? x.type() : type_of(layout);
      sources_.push_back({.slot = add_slot(reinterpret(x, type), parameter.result)});
    }
  }

  /// Gives the slot of each of the call's outputs; none for one that is empty.
  std::vector<int> add_outputs() {
    std::vector<bool> needs_stack(body().graph.outputs.size());
    for (const auto& [result, iteration] : control_.results) {
      if (iteration + 1 < control_.count) needs_stack[result] = true;
    }
    std::vector<int> slots;
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      const size_t result = control_.results[i].result;
      const bool is_stacked = needs_stack[result];
      const auto known = std::ranges::find(slots_, Slot{result, is_stacked});
      Type type = type_of(call_.outputs[i].layout);
      if (is_stacked) type.shape.insert(type.shape.begin(), control_.count);
      if (type.bytes() == 0) {
        slots.push_back(kNone);
      } else if (known != slots_.end()) {
        slots.push_back(static_cast<int>(known - slots_.begin()));
      } else {
        slots.push_back(add_slot(ir::full(scope_.builder(), type, 0), result, is_stacked));
      }
    }
    return slots;
  }

  Tensors advance(const Tensor& i, const Tensors& state) {
    Tensors inputs;
    for (const auto& [slot, rows, shared] : sources_) {
      inputs.push_back(slot != kNone ? state[slot]
                       : shared      ? shared
                                     : ir::row_at(rows.stack, i * rows.step + rows.first));
    }
    const Tensors results = run(body(), inputs, body().keys.empty() ? i : inputs[1]);
    Tensors next;
    for (size_t slot = 0; slot < state.size(); ++slot) {
      const auto [result, is_stack] = slots_[slot];
      Type type = state[slot].type();
      if (is_stack) type.shape.erase(type.shape.begin());
      const Tensor x = reinterpret(results[result], type);
      next.push_back(is_stack ? ir::with_row(state[slot], i, x) : x);
    }
    return next;
  }

  /// The body's outputs and then, if it may fail, whether its checks have passed.
  Tensors run(const Control::Body& body, const Tensors& inputs, const Tensor& iteration) {
    const Graph& graph = body.graph;
    const Target target{scope_.machine(),
                        changing_in(scope_.graph(), node_, body, scope_.target().changing)};
    BodyScope inner(scope_, node_, body, target, iteration);
    for (size_t i = 0; i < inputs.size(); ++i) inner.storage(graph.inputs[i]) = inputs[i];

    std::vector<int> readers(graph.values.size());
    for (const Node& node : graph.nodes)
      graph.for_each_read(node, [&](ValueId v) { ++readers[v]; });
    for (const NodeId id : graph.needed_for(graph.outputs, /*keep_failures=*/true)) {
      const Node& node = graph.nodes[id];
      lower_node_(inner, node);
      for (const ValueId value : Graph::outputs_of(node)) {
        if (node.call->control || graph.values[value].bytes == 0) continue;
        if (inner.builder().is_partitioned()) inner.apply_mark(value);
        if (readers[value] > 1 && inner.builder().platform)
          inner.storage(value) = ir::stored(inner.storage(value));
      }
    }
    Tensors results;
    for (const ValueId output : graph.outputs) results.push_back(inner.storage(output));
    if (node_.may_fail) results.push_back(inner.requirement() ? inner.requirement() : truth());
    return results;
  }

  Scope& scope_;
  const Node& node_;
  const Call& call_;
  const Control& control_;
  LowerNode lower_node_;
  std::vector<Source> sources_;  ///< by parameter
  std::vector<Slot> slots_;
  Tensors state_;  ///< by slot, before the loop
};

}  // namespace

void lower_control(Scope& scope, const Node& node, LowerNode lower_node) {
  ControlWriter writer(scope, node, lower_node);
  node.call->control->kind == Control::Kind::kCond ? writer.write_branch() : writer.write_loop();
}

}  // namespace lazuli::lower
