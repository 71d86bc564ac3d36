#include "run/dry_job.h"

#include <algorithm>

#include "compile/runnable.h"
#include "run/device/dry_run.h"
#include "run/frame.h"

namespace lazuli::run {
namespace {

/// The values that a dry run computes, on the host.
Frame known_values(const Job& job) {
  const Graph& graph = *job.graph;
  Frame frame(graph);
  for (const ValueId input : graph.inputs) frame[input] = to_host(memory_of(*job.values[input]));
  for (const Node& node : graph.nodes) {
    const auto is_computed = [&](ValueId value) {
      const DType dtype = node.call->outputs[value - node.first_output].layout.dtype;
      return dry_run::computes(dtype, graph.values[value].bytes);
    };
    bool is_known = std::ranges::all_of(Graph::outputs_of(node), is_computed);
    graph.for_each_read(node, [&](ValueId value) { is_known = is_known && frame[value]; });
    try {
      if (is_known) frame.call_aten(node);
    } catch (const std::exception&) {
      for (const ValueId value : Graph::outputs_of(node)) frame[value] = {};
    }
  }
  return frame;
}

void go_through(const plan::Program& program, const compile::Binding& binding, Frame& frame) {
  Flight unused;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const plan::Instruction& instruction = *program.instructions[i];
    if (i == program.first_safe) frame.own_inputs();
    if (instruction.region != kNone) {
      frame.call_devices(binding, instruction.region, instruction.last_uses, unused);
    } else {
      const Node& node = program.graph->nodes[instruction.nodes[0]];
      dry_run::note_host_op(*node.call->op);
      for (const ValueId value : Graph::outputs_of(node))
        frame[value] = unknown(program.graph->values[value].bytes);
    }
    for (const ValueId value : instruction.last_uses) frame.release(value, binding.is_chain);
  }
}

}  // namespace

void run_dry(Job& job, const compile::Binding* binding) {
  Frame known = known_values(job);
  for (const ValueId input : job.graph->inputs) known[input] = {};
  Frame frame(binding != nullptr ? *job.runnable->program.graph : *job.graph);
  frame.attach(job);
  if (binding != nullptr) go_through(job.runnable->program, *binding, frame);
  for (size_t i = 0; i < job.graph->outputs.size(); ++i) {
    const ValueId output = job.graph->outputs[i];
    c10::Storage& planned = frame[frame.graph().outputs[i]];
    const c10::Storage memory = planned ? std::move(planned) : unknown(job.values[output]->bytes);
    const Array& array = *array_of(memory);
    job.values[output]->memory = hold({array.form, array.devices, {}, known[output]});
  }
}

}  // namespace lazuli::run
