#include "record/trace/trace.h"

#include <ATen/Context.h>

#include <algorithm>

#include "record/base/modes.h"
#include "record/base/precision.h"
#include "support/settings.h"

namespace lazuli::record {

uint64_t Trace::next_serial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

void Trace::add_to_keys(int64_t word) {
  graph_.hash.add(word);
  graph_.structure.add(word);
}

ValueId Trace::add_value(const run::ValuePtr& value, NodeId producer) {
  value->trace = serial_;
  value->id = static_cast<ValueId>(values_.size());
  values_.push_back(value);
  graph_.values.push_back({.bytes = value->bytes, .producer = producer, .recorded_as = value->id});
  graph_.hash.add(value->bytes);
  return value->id;
}

void Trace::add_use(const CallInputs::Operand& operand, const Layout& layout) {
  const at::Tensor& tensor = *operand.tensor;
  const bool replaces_all = operand.is_overwritten && is_whole(tensor);
  Use use{.offset = static_cast<NumberId>(graph_.numbers.size()), .reads = !replaces_all};
  graph_.numbers.push_back(tensor.storage_offset());

  const run::ValuePtr& value = cell_of(tensor).value;
  if (value && (operand.is_written || layout.numel() > 0)) {
    use.value = id_of(*value);
    if (use.value == kNone) {
      if (value->trace == 0 && !value->arrival.valid()) {
        uploads_.push_back(static_cast<ValueId>(values_.size()));
        uploaded_bytes_ += value->bytes;
      }
      use.value = add_value(value, kNone);
      graph_.inputs.push_back(use.value);
    }
  }
  graph_.uses.push_back(use);
  add_to_keys(int64_t{use.value} * 2 + static_cast<int64_t>(use.reads));
}

void Trace::note_iterations(Node& node, const iterations::Nest& nest) {
  constexpr ptrdiff_t kDeepest = 255;
  const ptrdiff_t continued = std::ranges::mismatch(nest, nest_).in1 - nest.begin();
  node.loop_depth = std::min(std::ssize(nest), kDeepest);
  node.continued_depth = std::min(continued, kDeepest);
  if (!nest.empty()) add_to_keys(node.loop_depth << 16 | node.continued_depth << 8);
  if (iterations::is_repeating(nest)) ++repeated_ops_;
  nest_ = nest;
}

void Trace::append(Node node, const CallInputs& inputs, std::span<const at::Tensor> outputs) {
  const Call& call = *node.call;
  graph_.hash.add(call.hash);
  graph_.structure.add(call.structure);
  if (node.may_fail) add_to_keys(1);
  if (node.in_lockstep) add_to_keys(2);
  if (settings().device_memory) node.precision = product_precision();
  if (node.precision != Precision::kHighest) add_to_keys(3 + static_cast<int>(node.precision));
  node.is_deterministic =
      settings().platform == Platform::kCuda && at::globalContext().deterministicAlgorithms();
  if (node.is_deterministic) add_to_keys(7);
  if (const iterations::Nest& nest = iterations::current(); !nest.empty() || !nest_.empty())
    note_iterations(node, nest);
  may_fail_ |= node.may_fail;
  node.recorded_as = static_cast<NodeId>(graph_.nodes.size());
  node.thread = this_thread();

  node.first_use = static_cast<int32_t>(graph_.uses.size());
  for (size_t i = 0; i < call.operands.size(); ++i) add_use(inputs.operands[i], call.operands[i]);
  node.first_number = static_cast<NumberId>(graph_.numbers.size());
  graph_.numbers.insert(graph_.numbers.end(), inputs.numbers.begin(), inputs.numbers.end());

  node.first_output = static_cast<ValueId>(values_.size());
  for (const at::Tensor& output : outputs) {
    Cell& cell = cell_of(output);
    if (!cell.value) cell.birth = clock() + 1;
    cell.value = std::make_shared<run::Value>(
        run::Value{.bytes = static_cast<int64_t>(output.storage().nbytes()),
                   .birth = cell.birth,
                   .ticket = run::Value::kNotLaunched});
    const ValueId id = add_value(cell.value, static_cast<NodeId>(graph_.nodes.size()));
    if (cell.mark && settings().spmd) mark(id, cell.mark);
  }
  graph_.nodes.push_back(std::move(node));
}

int64_t Trace::orphaned_bytes() const {
  int64_t bytes = 0;
  for (const ValueId id : uploads_) bytes += values_[id].use_count() == 1 ? values_[id]->bytes : 0;
  return bytes;
}

void Trace::mark(ValueId id, FormPtr form) {
  add_to_keys(id);
  graph_.hash.add(form->hash);
  graph_.values[id].mark = std::move(form);
}

void Trace::restore(Graph graph, std::vector<run::ValuePtr> values) {
  graph_ = std::move(graph);
  values_ = std::move(values);
  for (Node& node : graph_.nodes) node.thread = this_thread();
  may_fail_ = std::ranges::any_of(graph_.nodes, &Node::may_fail);
  for (ValueId id = 0; id < std::ssize(values_); ++id) {
    if (!values_[id]) continue;
    values_[id]->trace = serial_;
    values_[id]->id = id;
  }
}

void Trace::reserve_like(const Graph& other) {
  graph_.nodes.reserve(other.nodes.size());
  graph_.uses.reserve(other.uses.size());
  graph_.values.reserve(other.values.size());
  graph_.inputs.reserve(other.inputs.size());
  graph_.numbers.reserve(other.numbers.size());
  values_.reserve(other.values.size());
}

std::vector<bool> Trace::unused_nodes() const {
  std::vector<bool> is_unused(graph_.nodes.size(), true);
  for (const Use& use : graph_.uses) {
    if (use.reads && use.value != kNone && graph_.values[use.value].producer != kNone)
      is_unused[graph_.values[use.value].producer] = false;
  }
  for (ValueId id = 0; id < std::ssize(values_); ++id) {
    if (is_output(id)) is_unused[graph_.values[id].producer] = false;
  }
  return is_unused;
}

run::Job Trace::finish(bool keep_all) {
  const std::vector<bool> kept = modes::keeps_unused_results ? unused_nodes() : std::vector<bool>();
  for (ValueId id = 0; id < std::ssize(values_); ++id) {
    const NodeId producer = graph_.values[id].producer;
    if (producer == kNone) continue;
    if (keep_all || is_output(id) || (!kept.empty() && kept[producer] && values_[id])) {
      graph_.outputs.push_back(id);
      add_to_keys(id);
    } else {
      values_[id] = nullptr;
    }
  }
  Trace next;
  next.clock_ = clock();
  next.reserve_like(graph_);
  run::Job job{.graph = std::make_shared<const Graph>(std::move(graph_)),
               .values = std::move(values_),
               .clock = clock_};
  *this = std::move(next);
  return job;
}

}  // namespace lazuli::record
