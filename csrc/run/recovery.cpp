#include "run/recovery.h"

#include "compile/runnable.h"
#include "run/collectives/pending.h"
#include "run/device/array.h"
#include "run/frame.h"
#include "run/nan_finder.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/settings.h"

namespace lazuli::run {
namespace {

/// Runs the `pending` nodes of the job's graph, or of a rewritten form of it.
class CarefulRun {
 public:
  CarefulRun(Job& job, Frame& frame, std::vector<bool> pending, Failures& failures,
             std::exception_ptr cause)
      : job_(job),
        graph_(frame.graph()),
        frame_(frame),
        pending_(std::move(pending)),
        failures_(failures),
        cause_(std::move(cause)),
        nan_finder_(graph_, frame_),
        errors_(graph_.values.size()),
        births_(graph_.values.size()),
        uses_left_(graph_.values.size()) {
    for (const ValueId input : graph_.inputs) {
      const Value& value = *job.values[input];
      births_[input] = value.birth;
      if (is_spent(frame_[input])) frame_[input] = {};
      if (!frame_[input]) errors_[input] = value.error ? value.error : cause_;
    }
    for (const ValueId output : graph_.outputs) ++uses_left_[output];
    for (size_t id = 0; id < graph_.nodes.size(); ++id) {
      for (const Use& use : graph_.uses_of(graph_.nodes[id])) {
        if (pending_[id] && use.value != kNone) ++uses_left_[use.value];
      }
    }
  }

  void run() {
    release_workers();
    NodeId place = 0;
    for (size_t id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (node.recorded_as != kNone) place = node.recorded_as;
      for (const ValueId output : Graph::outputs_of(node)) {
        const ValueId before = graph_.previous(output);
        births_[output] = before == kNone ? job_.clock + place + 1 : births_[before];
      }
      if (pending_[id]) run_node(node, job_.graph->nodes[place]);
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      Value& value = *job_.values[job_.graph->outputs[i]];
      value.error = errors_[graph_.outputs[i]];
      value.memory = frame_[graph_.outputs[i]];
      if (value.error && value.error != placeholder_error())
        fall_back_on_input(job_.graph->outputs[i]);
    }
  }

 private:
  /// `recorded` is the op of this very job for which `node` stands.
  void run_node(const Node& node, const Node& recorded) {
    const Failure* failure = failure_of(failures_, recorded.thread);
    std::exception_ptr error;
    graph_.for_each_read(node, [&](ValueId value) { error = error ? error : errors_[value]; });
    // A loop that ran out of memory halfway has freed some of its operands.
    graph_.for_each_read(node, [&](ValueId value) {
      if (!error && node.call->control && !frame_[value]) error = cause_;
    });
    if (failure && (node.call->has_effects || failure->is_of_device)) error = failure->error;
    try {
      if (!error) call(node);
    } catch (...) {
      error = blame(*recorded.call->op, recorded.source_line);
    }
    if (error && node.call->has_effects) {
      collectives::forfeit(job_.graph->numbers[recorded.first_number], error);
    }
    const bool is_quiet = error == placeholder_error() && !node.call->has_effects;
    if (error && !failure && !is_quiet) {
      failure = &failures_.emplace_back(Failure{
          .error = error, .thread = recorded.thread, .clock = job_.clock + recorded.recorded_as});
    }
    for (const ValueId output : Graph::outputs_of(node)) {
      const ValueId before = graph_.previous(output);
      if (failure && before != kNone && births_[output] <= failure->clock) {
        frame_[output] = frame_[before];
        errors_[output] = errors_[before] || frame_[before] ? errors_[before] : cause_;
      } else if (error) {
        frame_[output] = {};
        errors_[output] = error;
      }
    }
    for (const Use& use : graph_.uses_of(node)) {
      if (use.value != kNone && --uses_left_[use.value] == 0) frame_.release(use.value);
    }
  }

  void call(const Node& node) {
    // Where a fused op has taken over the work of others, only our kernel knows it.
    if (node.call->op->is_fused) {
      const auto id = static_cast<NodeId>(&node - graph_.nodes.data());
      return frame_.call_kernel(
          {.nodes = {id}, .kernel = kernels::prepare(*node.call, Machine::current())});
    }
    settings().check_nans ? nan_finder_.run(node) : frame_.call_aten(node);
  }

  /// A rewrite may have hidden which storage an output belongs to.
  void fall_back_on_input(ValueId output) {
    ValueId first = output;
    while (job_.graph->previous(first) != kNone) first = job_.graph->previous(first);
    if (job_.graph->values[first].producer != kNone) return;
    Value& value = *job_.values[output];
    if (c10::Storage memory = memory_of(*job_.values[first]); memory && !is_spent(memory)) {
      value.memory = std::move(memory);
      value.error = nullptr;
    }
  }

  Job& job_;
  const Graph& graph_;
  Frame& frame_;
  std::vector<bool> pending_;
  Failures& failures_;
  std::exception_ptr cause_;
  NanFinder nan_finder_;
  std::vector<std::exception_ptr> errors_;
  std::vector<uint64_t> births_;
  std::vector<int> uses_left_;
};

}  // namespace

void run_carefully(Job& job, Failures& failures, const std::exception_ptr& cause) {
  Frame frame(job);
  CarefulRun(job, frame, std::vector<bool>(job.graph->nodes.size(), true), failures, cause).run();
}

void resume_carefully(Job& job, Frame& frame, size_t first_instruction, Failures& failures,
                      const std::exception_ptr& cause) {
  const Graph& graph = frame.graph();
  std::vector<bool> pending(graph.nodes.size());
  for (const plan::Instruction& instruction :
       plan::pointees(std::span(job.runnable->program.instructions).subspan(first_instruction))) {
    for (const NodeId id : instruction.nodes) {
      pending[id] = true;
      for (const ValueId value : Graph::outputs_of(graph.nodes[id])) frame[value] = {};
    }
  }
  CarefulRun(job, frame, std::move(pending), failures, cause).run();
}

std::exception_ptr placeholder_error() {
  static const auto* const error = new std::exception_ptr(std::make_exception_ptr(
      std::runtime_error("This tensor has no data: it is a placeholder, or comes from one.")));
  return *error;
}

std::exception_ptr blame(const Operator& op, const std::string* source_line) {
  try {
    throw;
  } catch (c10::Error& error) {
    error.add_context(source_line == nullptr
                          ? concat("in ", op.name)
                          : concat("in ", op.name, ", called at ", *source_line));
    return std::current_exception();
  } catch (const std::bad_alloc&) {
    return std::make_exception_ptr(c10::OutOfMemoryError(
        {__func__, __FILE__, __LINE__}, concat("Device \"xla\" is out of memory in ", op.name)));
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace lazuli::run
