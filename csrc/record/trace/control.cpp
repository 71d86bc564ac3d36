#include "record/trace/control.h"

#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/control.h"
#include "lower/view.h"
#include "record/base/modes.h"
#include "record/base/source_line.h"
#include "record/trace/export.h"
#include "record/trace/session.h"
#include "run/host/aten_call.h"

namespace lazuli::record::control {
namespace {

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def("while_loop(Tensor[] operands) -> ()");
  m.def("cond(Tensor[] operands) -> ()");
}

run::ValuePtr value_of(const at::Tensor& tensor) {
  return Session::of(tensor.storage()).locked([&](Trace&) { return cell_of(tensor).value; });
}

/// A tensor whose storage is new, and holds `value`.
at::Tensor holding(run::ValuePtr value, const Layout& layout, int device) {
  at::Tensor tensor = device_tensor(layout, new_storage(value->bytes, device));
  cell_of(tensor).birth = value->birth;
  cell_of(tensor).value = std::move(value);
  return tensor;
}

void check_can_pass(const at::Tensor& tensor, int device) {
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_xla() && tensor.get_device() == device &&
                                  tensor.layout() == at::kStrided && tensor.numel() > 0,
                              "it passes on a tensor that is empty, sparse or on another device");
}

bool is_packed(const at::Tensor& tensor) {
  return is_whole(tensor) && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         value_of(tensor);
}

at::Tensor packed_copy(const at::Tensor& tensor) {
  const c10::NoGradGuard no_grad;
  return tensor.new_empty(tensor.sizes()).copy_(tensor);
}

/// The call of a loop or a branch, while its bodies are recorded.
class ControlCall {
 public:
  ControlCall(Control::Kind kind, const at::Tensor& predicate)
      : control_{kind}, device_(predicate.get_device()) {
    TORCH_CHECK(predicate.is_xla() && predicate.scalar_type() == at::kBool && predicate.dim() == 0,
                "A predicate must be a 0-dim bool on device \"xla\".");
  }

  int device() const { return device_; }

  int add_operand(const at::Tensor& tensor) {
    check_can_pass(tensor, device_);
    const at::Tensor packed = is_packed(tensor) ? tensor : packed_copy(tensor);
    return add_operand(value_of(packed), run::layout_of(packed));
  }

  /// All of a value, of which an op has read this much.
  int add_operand(const run::ValuePtr& value, const Layout& reader) {
    operands_.push_back(holding(value, lower::stored_layout(reader, value->bytes), device_));
    return static_cast<int>(operands_.size()) - 1;
  }

  void add_body(Control::Body body) {
    body.first_number = static_cast<NumberId>(numbers_.size());
    numbers_.insert(numbers_.end(), body.graph.numbers.begin(), body.graph.numbers.end());
    control_.bodies.push_back(std::move(body));
  }

  /// Gives its outputs, which are like `results`.
  Tensors record(const char* name, const Tensors& results) {
    const auto info = info_of(c10::Dispatcher::singleton().findSchemaOrThrow(name, ""));
    const torch::jit::Stack arguments{operands_};
    auto call = std::make_shared<Call>();
    Invocation invocation(*info, arguments, call.get());
    invocation.numbers.assign(numbers_.begin(), numbers_.end());
    call->number_count = static_cast<int>(numbers_.size());

    Tensors outputs;
    for (const at::Tensor& result : results) {
      const Layout layout = run::layout_of(result).contiguous();
      control_.results.push_back({static_cast<int>(outputs.size())});
      outputs.push_back(device_tensor(layout, device_));
      call->outputs.push_back({lower::stored_layout(layout, layout.bytes())});
    }
    Node node{.call = call, .source_line = source_line()};
    for (const Control::Body& body : control_.bodies) {
      add_to(call->hash, body);
      node.may_fail |= std::ranges::any_of(body.graph.nodes, &Node::may_fail);
    }
    call->structure = call->hash;  // Its bodies are planned for their own sizes.
    call->control = std::make_shared<const Control>(std::move(control_));
    modes::is_exporting ? record_apart(node, invocation, outputs)
                        : Session::get(device_).record(node, invocation, outputs, in_backward());
    ++*info->recorded;
    return outputs;
  }

 private:
  static void add_to(Hash& hash, const Control::Body& body) {
    hash.add(body.graph.hash);
    for (const auto* ids : {&body.graph.inputs, &body.graph.outputs, &body.keys}) {
      hash.add(ids->size());
      for (const int32_t id : *ids) hash.add(id);
    }
  }

  Control control_;
  int device_;
  Tensors operands_;
  std::vector<int64_t> numbers_;
};

class BodyCapture;
thread_local BodyCapture* innermost = nullptr;

/// A trace of its own, which has a stand-in for each value from outside that its ops read.
class BodyCapture {
 public:
  explicit BodyCapture(ControlCall& call)
      : call_(call),
        first_address_(cell_of(new_storage(1, call.device())).address),
        is_in_export_(modes::is_exporting && modes::drawn_keys == nullptr),
        was_apart_(std::exchange(modes::is_exporting, true)),
        outer_keys_(std::exchange(modes::drawn_keys, is_in_export_ ? nullptr : &keys_)),
        outer_(std::exchange(innermost, this)) {}
  BodyCapture(const BodyCapture&) = delete;
  BodyCapture& operator=(const BodyCapture&) = delete;

  ~BodyCapture() {
    innermost = outer_;
    modes::is_exporting = was_apart_;
    modes::drawn_keys = outer_keys_;
    if (outer_keys_ != nullptr) std::ranges::copy(keys_, std::back_inserter(*outer_keys_));
    const auto error = std::make_exception_ptr(std::runtime_error(
        "This tensor was made inside a while_loop or a cond, and has no data outside. Return it."));
    for (const run::ValuePtr& value : own_)
      *value = run::Value{.bytes = value->bytes, .error = error};
  }

  /// What the body takes for a tensor that it carries, and gives as its result of the same number.
  at::Tensor carry(const at::Tensor& initial, int operand) {
    const Layout layout = run::layout_of(initial).contiguous();
    const auto result = static_cast<int>(parameters_.size());
    return holding(add_parameter(layout.bytes(), {{operand}, result}), layout, call_.device());
  }

  void append(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs) {
    TORCH_CHECK_NOT_IMPLEMENTED(invocation.device == call_.device(), "it uses another device");
    for (const at::Tensor& output : outputs) {
      TORCH_CHECK_NOT_IMPLEMENTED(cell_of(output).address > first_address_,
                                  "it writes to a tensor from outside");
    }
    Invocation inside = invocation;
    Tensors stand_ins(inside.operands.size());
    for (size_t i = 0; i < stand_ins.size(); ++i) {
      stand_ins[i] = seen_inside(*inside.operands[i].tensor);
      inside.operands[i].tensor = &stand_ins[i];
    }
    trace_.append(std::move(node), inside, outputs);
    for (const at::Tensor& output : outputs) own_.insert(cell_of(output).value);
    if (!is_in_export_) return;
    const std::string why = lower::standalone_obstacle(trace_.graph(), trace_.graph().nodes.back());
    if (!why.empty()) refused_.push_back(trace_.graph().nodes.size() - 1);
    TORCH_CHECK_NOT_IMPLEMENTED(why.empty(), why);
  }

  void finish(const Tensors& results, bool repeats) {
    std::vector<ValueId> outputs;
    for (const at::Tensor& result : results) {
      check_can_pass(result, call_.device());
      const ValueId id = is_packed(result) ? trace_.id_of(*value_of(result)) : kNone;
      const bool is_made_here = id != kNone && trace_.graph().values[id].producer != kNone &&
                                std::ranges::count(outputs, id) == 0;
      outputs.push_back(is_made_here ? id : trace_.id_of(*value_of(packed_copy(result))));
    }
    Control::Body body{.graph = trace_.graph(), .parameters = parameters_};
    Graph& graph = body.graph;
    graph.outputs = std::move(outputs);
    graph.inputs.clear();
    for (const run::ValuePtr& input : inputs_) {
      const ValueId id = trace_.id_of(*input);
      graph.inputs.push_back(id == kNone ? static_cast<ValueId>(graph.values.size()) : id);
      if (id == kNone) graph.values.push_back({.bytes = input->bytes});
    }
    for (const size_t id : refused_) graph.nodes[id].may_fail = false;
    // A key is 64 random bits, so no other number equals it.
    for (NumberId id = 0; repeats && id < std::ssize(graph.numbers); ++id) {
      if (std::ranges::count(keys_, graph.numbers[id]) > 0) body.keys.push_back(id);
    }
    call_.add_body(std::move(body));
  }

 private:
  run::ValuePtr add_parameter(int64_t bytes, Control::Parameter parameter) {
    parameters_.push_back(std::move(parameter));
    own_.insert(inputs_.emplace_back(std::make_shared<run::Value>(run::Value{.bytes = bytes})));
    return inputs_.back();
  }

  at::Tensor seen_inside(const at::Tensor& tensor) {
    const run::ValuePtr value = value_of(tensor);
    if (!value || own_.contains(value)) return tensor;
    const Layout layout = run::layout_of(tensor);
    if (value->bytes == 0) return device_tensor(layout, call_.device());
    c10::Storage& stand_in = stand_ins_[value];
    if (!stand_in) {
      stand_in = new_storage(value->bytes, call_.device());
      cell_of(stand_in).value = add_parameter(value->bytes, {{call_.add_operand(value, layout)}});
    }
    return device_tensor(layout, stand_in, tensor.storage_offset());
  }

  ControlCall& call_;
  uintptr_t first_address_;  ///< the storages that were made in the body have higher ones
  bool is_in_export_, was_apart_;
  std::vector<int64_t> keys_;
  std::vector<int64_t>* outer_keys_;
  BodyCapture* outer_;
  Trace trace_;
  std::vector<Control::Parameter> parameters_;
  std::vector<run::ValuePtr> inputs_;  ///< by parameter
  std::unordered_set<run::ValuePtr> own_;
  std::unordered_map<run::ValuePtr, c10::Storage> stand_ins_;
  std::vector<size_t> refused_;  ///< nodes that are dead, and do not count as checks either
};

bool have_same_types(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const at::Tensor& x, const at::Tensor& y) {
    return x.sizes() == y.sizes() && x.scalar_type() == y.scalar_type();
  });
}

}  // namespace

Tensors while_loop(const std::function<Tensors(const Tensors&)>& body, const Tensors& state) {
  ControlCall call(Control::Kind::kWhile, state.at(0));
  for (const at::Tensor& tensor : state) call.add_operand(tensor);
  {
    BodyCapture capture(call);
    Tensors carried;
    for (const at::Tensor& tensor : state)
      carried.push_back(capture.carry(tensor, static_cast<int>(carried.size())));
    const Tensors results = body(carried);
    TORCH_CHECK_NOT_IMPLEMENTED(have_same_types(results, state),
                                "it changes the shape or the dtype of what it carries");
    capture.finish(results, /*repeats=*/true);
  }
  return call.record("lazuli::while_loop", state);
}

Tensors cond(const at::Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  ControlCall call(Control::Kind::kCond, predicate);
  call.add_operand(predicate);
  std::vector<Tensors> results;
  for (const auto* branch : {&if_false, &if_true}) {
    BodyCapture capture(call);
    capture.finish(results.emplace_back((*branch)()), /*repeats=*/false);
  }
  TORCH_CHECK_NOT_IMPLEMENTED(
      have_same_types(results[0], results[1]) && !results[0].empty(),
      "its branches give no tensors, or those of different shapes or dtypes");
  return call.record("lazuli::cond", results[0]);
}

void record_apart(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs) {
  innermost != nullptr ? innermost->append(std::move(node), invocation, outputs)
                       : exporting::record(std::move(node), invocation, outputs);
}

}  // namespace lazuli::record::control
