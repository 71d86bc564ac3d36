#include "record/trace/control.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/control.h"
#include "lower/view.h"
#include "record/base/iterations.h"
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

/// A tensor whose storage is new, and holds `value` if there is one.
at::Tensor holding(run::ValuePtr value, const Layout& layout, int device, int64_t offset = 0) {
  const int64_t bytes = value ? value->bytes : layout.bytes();
  at::Tensor tensor = device_tensor(layout, new_storage(bytes, device), offset);
  if (value) cell_of(tensor).birth = value->birth;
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

/// That of its packed copy.
Layout packed_layout(const at::Tensor& tensor) {
  Layout layout = run::layout_of(tensor).contiguous();
  layout.conjugate = layout.negative = false;
  return layout;
}

at::Tensor packed(const at::Tensor& tensor, int device) {
  check_can_pass(tensor, device);
  return is_packed(tensor) ? tensor : packed_copy(tensor);
}

/// All of a value, of which an op has read this much.
at::Tensor as_operand(const run::ValuePtr& value, const Layout& reader, int device) {
  return holding(value, lower::stored_layout(reader, value->bytes), device);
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
  Tensors& operands() { return operands_; }

  void add_operand(const at::Tensor& tensor) {
    const at::Tensor whole = packed(tensor, device_);
    operands_.push_back(as_operand(value_of(whole), run::layout_of(whole), device_));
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
      const Layout layout = packed_layout(result);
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
    modes::is_apart() ? record_apart(node, invocation, outputs)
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

/// A trace of its own, which has a stand-in for each value from outside that its ops read. It adds
/// those values to `operands`.
class BodyCapture {
 public:
  BodyCapture(int device, Tensors& operands)
      : device_(device),
        operands_(operands),
        first_address_(cell_of(new_storage(1, device)).address),
        outer_destination_(modes::destination),
        outer_(std::exchange(innermost, this)) {
    if (!modes::is_apart()) modes::destination = modes::Destination::kBody;
  }
  BodyCapture(const BodyCapture&) = delete;
  BodyCapture& operator=(const BodyCapture&) = delete;

  ~BodyCapture() {
    innermost = outer_;
    modes::destination = outer_destination_;
    if (outer_ == nullptr) modes::drawn_keys.clear();
    const auto error = std::make_exception_ptr(std::runtime_error(
        "This tensor was made inside a while_loop or a cond, and has no data outside. Return it."));
    for (const run::ValuePtr& value : own_)
      *value = run::Value{.bytes = value->bytes, .error = error};
  }

  /// What the body takes for a tensor like `example`.
  at::Tensor take(const at::Tensor& example, Control::Parameter parameter = {}) {
    check_can_pass(example, device_);
    const Layout layout = packed_layout(example);
    return holding(add_parameter(layout.bytes(), std::move(parameter)), layout, device_);
  }

  void append(Node node, const CallInputs& inputs, std::span<const at::Tensor> outputs) {
    TORCH_CHECK_NOT_IMPLEMENTED(inputs.device == device_, "it uses another device");
    for (const at::Tensor& output : outputs) {
      TORCH_CHECK_NOT_IMPLEMENTED(cell_of(output).address > first_address_,
                                  "it writes to a tensor from outside");
    }
    CallInputs inside = inputs;
    Tensors stand_ins(inside.operands.size());
    for (size_t i = 0; i < stand_ins.size(); ++i) {
      stand_ins[i] = seen_inside(*inside.operands[i].tensor);
      inside.operands[i].tensor = &stand_ins[i];
    }
    trace_.append(std::move(node), inside, outputs);
    for (const at::Tensor& output : outputs) own_.insert(cell_of(output).value);
    if (modes::destination != modes::Destination::kExport) return;
    const std::string why = lower::standalone_obstacle(trace_.graph(), trace_.graph().nodes.back());
    if (!why.empty()) refused_.push_back(trace_.graph().nodes.size() - 1);
    TORCH_CHECK_NOT_IMPLEMENTED(why.empty(), why);
  }

  /// The ops so far, as a body that gives `results`.
  Control::Body body_of(const Tensors& results) {
    std::vector<ValueId> outputs;
    for (const at::Tensor& result : results) {
      check_can_pass(result, device_);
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
    return body;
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
    if (value->bytes == 0) return device_tensor(layout, device_);
    c10::Storage& stand_in = stand_ins_[value];
    if (!stand_in) {
      stand_in = new_storage(value->bytes, device_);
      cell_of(stand_in).value = add_parameter(value->bytes, {{static_cast<int>(operands_.size())}});
      operands_.push_back(as_operand(value, layout, device_));
    }
    return device_tensor(layout, stand_in, tensor.storage_offset());
  }

  int device_;
  Tensors& operands_;
  uintptr_t first_address_;  ///< the storages that were made in the body have higher ones
  modes::Destination outer_destination_;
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

/// Their hashes would also tell in which iterations they were recorded.
bool do_the_same(const Control::Body& a, const Control::Body& b) {
  const auto have_same_call = [](const Node& x, const Node& y) {
    const Control *ours = x.call->control.get(), *theirs = y.call->control.get();
    if (ours == nullptr || theirs == nullptr) return x.call->hash == y.call->hash;
    return std::ranges::equal(ours->bodies, theirs->bodies, do_the_same);
  };
  return a.graph.uses == b.graph.uses && a.graph.numbers == b.graph.numbers &&
         a.graph.inputs == b.graph.inputs && a.graph.outputs == b.graph.outputs &&
         std::ranges::equal(a.graph.nodes, b.graph.nodes, have_same_call);
}

}  // namespace

Tensors while_loop(const std::function<Tensors(const Tensors&)>& body, const Tensors& state,
                   bool varies_draws) {
  ControlCall call(Control::Kind::kWhile, state.at(0));
  TORCH_CHECK(state.at(1).scalar_type() == at::kLong && state[1].dim() == 0,
              "A loop's counter must be a 0-dim int64.");
  for (const at::Tensor& tensor : state) call.add_operand(tensor);
  {
    BodyCapture capture(call.device(), call.operands());
    Tensors carried;
    for (int i = 0; i < std::ssize(state); ++i) carried.push_back(capture.take(state[i], {{i}, i}));
    const Tensors results = body(carried);
    TORCH_CHECK_NOT_IMPLEMENTED(have_same_types(results, state),
                                "it changes the shape or the dtype of what it carries");
    Control::Body captured = capture.body_of(results);
    // A key is 64 random bits, so no other number equals it.
    for (NumberId id = 0; varies_draws && id < std::ssize(captured.graph.numbers); ++id) {
      if (std::ranges::count(modes::drawn_keys, captured.graph.numbers[id]) > 0)
        captured.keys.push_back(id);
    }
    call.add_body(std::move(captured));
  }
  return call.record("lazuli::while_loop", state);
}

Tensors cond(const at::Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  ControlCall call(Control::Kind::kCond, predicate);
  call.add_operand(predicate);
  std::vector<Tensors> results;
  for (const auto* branch : {&if_false, &if_true}) {
    BodyCapture capture(call.device(), call.operands());
    call.add_body(capture.body_of(results.emplace_back((*branch)())));
  }
  TORCH_CHECK_NOT_IMPLEMENTED(
      have_same_types(results[0], results[1]) && !results[0].empty(),
      "its branches give no tensors, or those of different shapes or dtypes");
  return call.record("lazuli::cond", results[0]);
}

std::pair<Routine, std::optional<Routine>> Routine::capture(int device, const Tensors& examples,
                                                            const Function& forward,
                                                            const Function& backward) {
  Tensors operands;
  BodyCapture capture(device, operands);
  std::vector<Layout> arguments;
  const auto take = [&](Tensors tensors) {
    for (at::Tensor& tensor : tensors) {
      tensor = capture.take(tensor);
      arguments.push_back(run::layout_of(tensor));
    }
    return tensors;
  };
  const auto routine_of = [&](const Tensors& results) {
    Routine routine;
    routine.device_ = device;
    routine.body_ = capture.body_of(results);
    for (const at::Tensor& operand : operands) routine.operands_.push_back(value_of(operand));
    routine.arguments_ = arguments;
    for (const at::Tensor& x : results) routine.results_.push_back(packed_layout(x));
    routine.keys_ = modes::drawn_keys;
    routine.outer_depth_ = iterations::current().size();
    return routine;
  };
  const Tensors results = forward(take(examples));
  Routine first = routine_of(results);
  const Tensors gradients = backward(take(results));
  return {std::move(first),
          gradients.empty() ? std::nullopt : std::optional(routine_of(gradients))};
}

Tensors Routine::operator()(const Tensors& arguments) const {
  TORCH_CHECK(innermost != nullptr, "A routine is for the functions of loops and branches.");
  const auto is_like = [](const at::Tensor& tensor, const Layout& layout) {
    return packed_layout(tensor) == layout;
  };
  TORCH_CHECK_NOT_IMPLEMENTED(std::ranges::equal(arguments, arguments_, is_like),
                              "it changes the shape or the dtype of what it carries");
  const Graph& graph = body_.graph;
  std::vector<run::ValuePtr> values(graph.values.size());
  auto argument = arguments.begin();
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::vector<int>& operand = body_.parameters[i].operands;
    values[graph.inputs[i]] =
        operand.empty() ? value_of(packed(*argument++, device_)) : operands_[operand[0]];
  }
  for (const int64_t key : keys_) {
    if (std::ranges::count(modes::drawn_keys, key) == 0) modes::drawn_keys.push_back(key);
  }

  // The iterations of its scans are entered again, so that they can be rolled.
  size_t depth = outer_depth_;
  const auto leave_to = [&](size_t kept) {
    for (; depth > std::max(kept, outer_depth_); --depth) iterations::leave();
  };
  const auto leave_all = c10::make_scope_exit([&] { leave_to(0); });
  NodeId next = 0;
  for (const NodeId id : graph.needed_for(graph.outputs, /*keep_failures=*/true)) {
    for (; next <= id; ++next) leave_to(graph.nodes[next].continued_depth);
    for (; depth < graph.nodes[id].loop_depth; ++depth) iterations::enter(/*is_first=*/false);
    record(graph.nodes[id], values);
  }
  Tensors results;
  for (size_t i = 0; i < results_.size(); ++i)
    results.push_back(holding(values[graph.outputs[i]], results_[i], device_));
  return results;
}

bool Routine::equals(const Routine& other) const {
  const auto are_equal = [&](const run::ValuePtr& a, const run::ValuePtr& b) {
    const Layout bytes = contiguous_layout({DType::kU8, {a->bytes}});
    return a == b || holding(a, bytes, device_).equal(holding(b, bytes, device_));
  };
  return do_the_same(body_, other.body_) &&
         std::ranges::equal(operands_, other.operands_, are_equal);
}

void Routine::record(const Node& node, std::vector<run::ValuePtr>& values) const {
  const Graph& graph = body_.graph;
  const Call& call = *node.call;
  CallInputs inputs{.device = device_};
  Tensors operands(call.operands.size()), outputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Use& use = graph.uses_of(node)[i];
    operands[i] = holding(use.value == kNone ? nullptr : values[use.value], call.operands[i],
                          device_, graph.numbers[use.offset]);
    inputs.operands.push_back(
        {.tensor = &operands[i], .is_written = true, .is_overwritten = !use.reads});
  }
  const auto numbers = std::span(graph.numbers).subspan(node.first_number, call.number_count);
  inputs.numbers.assign(numbers.begin(), numbers.end());
  for (const ValueId value : Graph::outputs_of(node)) {
    const Graph::Value& output = graph.values[value];
    outputs.push_back(device_tensor(contiguous_layout({DType::kU8, {output.bytes}}), device_));
    cell_of(outputs.back()).mark = output.mark;
  }
  innermost->append(node, inputs, outputs);
  for (const ValueId value : Graph::outputs_of(node))
    values[value] = cell_of(outputs[value - node.first_output]).value;
}

void record_apart(Node node, const Invocation& invocation, std::span<const at::Tensor> outputs) {
  innermost != nullptr ? innermost->append(std::move(node), invocation, outputs)
                       : exporting::record(std::move(node), invocation, outputs);
}

}  // namespace lazuli::record::control
