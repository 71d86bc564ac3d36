// The part of `Frame` that runs loops and branches on the host. Each run of a body is a job.

#include <algorithm>

#include "graph/control.h"
#include "run/device/array.h"
#include "run/frame.h"
#include "run/host/memory.h"
#include "run/recovery.h"
#include "support/metrics.h"
#include "support/random_bits.h"

namespace lazuli::run {
namespace {

template <class T>
T scalar_in(const ValuePtr& value) {
  return *static_cast<const T*>(memory_of(*value).data());
}

/// The runs of one body, with the values that they pass on.
class BodyRuns {
 public:
  BodyRuns(const Control& control, size_t index, std::vector<ValuePtr> operands)
      : index_(index),
        body_(control.bodies[index]),
        operands_(std::move(operands)),
        readers_left_(operands_.size()),
        inputs_(body_.parameters.size()),
        outline_(std::make_shared<Graph>(
            Graph{.inputs = body_.graph.inputs, .outputs = body_.graph.outputs})) {
    for (const Control::Parameter& parameter : body_.parameters) {
      for (const int operand : parameter.operands) ++readers_left_[operand];
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (body_.parameters[i].operands.size() == 1)
        inputs_[i] = take(body_.parameters[i].operands[0]);
    }
  }

  /// What a parameter that is carried holds now.
  const ValuePtr& input(size_t parameter) const { return inputs_[parameter]; }

  /// Gives the body's outputs. `numbers` are this iteration's.
  std::vector<ValuePtr> run(int64_t iteration, const int64_t* numbers,
                            const Frame::RunBody& run_body) {
    static metrics::Counter& executed = metrics::counter("BodiesExecuted");
    ++executed;
    const Graph& graph = body_.graph;
    outline_->numbers.assign(numbers, numbers + graph.numbers.size());
    for (const NumberId key : body_.keys) {
      outline_->numbers[key] =
          static_cast<int64_t>(key_of_iteration<uint64_t>(numbers[key], iteration));
    }

    // What the job alone holds, its body may write over.
    Job job{.graph = outline_, .values = std::vector<ValuePtr>(graph.values.size())};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [operands, result] = body_.parameters[i];
      job.values[graph.inputs[i]] = operands.size() > 1 ? take(operands[iteration])
                                    : result == kNone   ? inputs_[i]
                                                        : std::move(inputs_[i]);
    }
    std::vector<ValuePtr> results;
    results.reserve(graph.outputs.size());
    for (const ValueId output : graph.outputs) {
      job.values[output] = std::make_shared<Value>(Value{.bytes = graph.values[output].bytes});
      results.push_back(job.values[output]);
    }
    run_body(index_, job);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (const int result = body_.parameters[i].result; result != kNone)
        inputs_[i] = results[result];
    }
    return results;
  }

 private:
  ValuePtr take(int operand) {
    return --readers_left_[operand] == 0 ? std::move(operands_[operand]) : operands_[operand];
  }

  size_t index_;
  const Control::Body& body_;
  std::vector<ValuePtr> operands_;
  std::vector<int> readers_left_;  ///< by operand
  std::vector<ValuePtr> inputs_;   ///< by parameter, for those that have one operand
  /// All that a job needs of its graph.
  std::shared_ptr<Graph> outline_;
};

}  // namespace

std::vector<ValuePtr> Frame::lend_operands(const Node& node, std::span<const ValueId> expiring) {
  std::vector<ValuePtr> operands;
  for (const Use& use : graph_.uses_of(node)) {
    ValuePtr& operand = operands.emplace_back();
    if (!use.reads) continue;
    const c10::Storage& memory = memory_[use.value];
    // An input goes as it is, so that weights which a body packs stay packed.
    operand =
        is_jobs_input(use.value) && !array_of(memory)
            ? job_->values[use.value]
            : std::make_shared<Value>(Value{.bytes = graph_.values[use.value].bytes,
                                            .memory = array_of(memory) ? to_host(memory) : memory});
  }
  // The iterations free a temporary value as they go. An older storage keeps its own, in case they
  // fail.
  graph_.for_each_read(node, [&](ValueId value) {
    if (graph_.values[value].producer != kNone && graph_.previous(value) == kNone &&
        std::ranges::binary_search(expiring, value)) {
      memory_[value] = {};
    }
  });
  return operands;
}

void Frame::call_control(const Node& node, std::span<const ValueId> expiring,
                         const RunBody& run_body) {
  const Control& control = *node.call->control;
  std::vector<ValuePtr> operands = lend_operands(node, expiring);
  const size_t chosen =
      control.kind == Control::Kind::kCond && scalar_in<bool>(operands[0]) ? 1 : 0;
  const Control::Body& body = control.bodies[chosen];
  const int64_t* numbers = numbers_.data() + node.first_number + body.first_number;
  BodyRuns runs(control, chosen, std::move(operands));

  if (control.kind == Control::Kind::kWhile) {
    while (scalar_in<bool>(runs.input(0)))
      runs.run(scalar_in<int64_t>(runs.input(1)), numbers, run_body);
    for (const ValueId value : Graph::outputs_of(node))
      memory_[value] = memory_of(*runs.input(value - node.first_output));
  } else {
    std::vector<std::vector<ValueId>> outputs(control.count);
    for (const ValueId value : Graph::outputs_of(node))
      outputs[control.results[value - node.first_output].iteration].push_back(value);
    for (int64_t i = 0; i < control.count; ++i) {
      const auto results = runs.run(i, numbers + i * std::ssize(body.graph.numbers), run_body);
      for (const ValueId value : outputs[i])
        memory_[value] = results[control.results[value - node.first_output].result]->memory;
      for (const Control::Parameter& parameter : body.parameters) {
        if (parameter.operands.size() > 1)
          follow_input(graph_.uses_of(node)[parameter.operands[i]].value);
      }
    }
  }
  graph_.for_each_read(node, [&](ValueId value) { follow_input(value); });
}

bool Frame::is_jobs_input(ValueId value) const {
  return job_ != nullptr && graph_.values[value].producer == kNone;
}

void Frame::follow_input(ValueId value) {
  if (is_jobs_input(value)) memory_[value] = memory_of(*job_->values[value]);
}

void Frame::call_bodies_in_aten(const Node& node, std::span<const ValueId> expiring) {
  call_control(node, expiring, [&](size_t index, Job& job) {
    const Graph& graph = node.call->control->bodies[index].graph;
    Frame frame(graph);
    frame.attach(job);
    for (const NodeId id : graph.needed_for(graph.outputs, /*keep_failures=*/true)) {
      try {
        frame.call_aten(graph.nodes[id]);
      } catch (...) {
        std::rethrow_exception(blame(*graph.nodes[id].call->op, graph.nodes[id].source_line));
      }
    }
    for (const ValueId output : graph.outputs)
      job.values[output]->memory = frame[output] ? frame[output] : allocate(0);
  });
}

}  // namespace lazuli::run
