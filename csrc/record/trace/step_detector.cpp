#include "record/trace/step_detector.h"

#include <c10/core/GradMode.h>

#include "record/base/source_line.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

struct Size {
  size_t ops;
  int64_t uploaded_bytes;

  bool is_reached_by(const Trace& trace) const {
    return trace.distinct_ops() >= ops || trace.uploaded_bytes() >= uploaded_bytes;
  }
  /// A model's weights are uploads too, but cutting its first step would free none of them.
  bool is_worth_cutting(const Trace& trace) const {
    return is_reached_by(trace) &&
           (trace.distinct_ops() >= ops || trace.orphaned_bytes() >= uploaded_bytes);
  }
};

/// Iterations smaller than this are launched several at a time.
constexpr Size kWorthLaunching{128, int64_t{4} << 20};
/// Past this, any repetition ends the step, so that the cuts of a loop fall at one place in it.
constexpr Size kLarge{4096, int64_t{16} << 20};
constexpr Size kLimit{8192, int64_t{256} << 20};
/// With those that repeat an earlier iteration of a loop.
constexpr size_t kMostOps = 1 << 18;

}  // namespace

bool is_overfull(const Trace& trace) {
  return kLimit.is_worth_cutting(trace) || trace.graph().nodes.size() >= kMostOps;
}

bool StepDetector::ends_before(const Trace& trace, const Call& call, const Invocation& invocation,
                               bool in_backward) {
  const Graph& graph = trace.graph();
  const auto here = static_cast<NodeId>(graph.nodes.size());
  if (in_backward) {
    last_backward_ = here;
    note_backward();
    return false;
  }
  bool repeats =
      here > 0 && last_backward_ == kNone && graph.nodes[0].call->structure == call.structure;
  for (const Invocation::Operand& operand : invocation.operands) {
    if (!operand.tensor->requires_grad()) continue;
    note_parameter(operand);
    if (operand.is_written) continue;
    const Cell& cell = cell_of(*operand.tensor);
    // By op, not by call: a loop comes round even if its shapes change.
    const uint64_t key = std::hash<const Operator*>()(call.op) * 0x9e3779b97f4a7c15 ^ cell.address;
    const auto [first, is_first] = first_reads_.emplace(key, here);
    if (is_first || !cell.value) continue;
    const ValueId value = trace.id_of(*cell.value);
    const NodeId producer = value == kNone ? kNone : graph.values[value].producer;
    const bool updated = producer > first->second;
    repeats |= producer == kNone || updated;  // Two branches may read one activation.
    const bool differentiated = last_backward_ > first->second;
    const bool training = c10::GradMode::is_enabled();
    if (training && differentiated && updated) return true;
    // Gradients are being accumulated, or this is inference.
    if (!updated && training == differentiated && kWorthLaunching.is_reached_by(trace)) return true;
  }
  // In device memory each piece of a first step would be compiled, for one run.
  return repeats &&
         (settings().device_memory ? kLarge.is_worth_cutting(trace) : kLarge.is_reached_by(trace));
}

void StepDetector::note_backward() {
  outline_.has_backward = true;
  outline_.closes_with_update = false;
  outline_.oldest_forward = std::min(outline_.oldest_forward, running_sequence_number());
}

void StepDetector::note_parameter(const Invocation::Operand& operand) {
  if (operand.is_written && !c10::GradMode::is_enabled()) {
    outline_.closes_with_update = true;
    outline_.opens_with_update |= !outline_.has_backward;
  } else if (outline_.first_parameter == 0) {
    const Cell& cell = cell_of(*operand.tensor);
    outline_.first_parameter = cell.address;
    outline_.first_parameter_is_fresh = cell.value && cell.value->trace == 0;
    outline_.first_parameter_is_tracked = c10::GradMode::is_enabled();
  }
}

}  // namespace lazuli::record
