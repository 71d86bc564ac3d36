#pragma once

#include <c10/util/flat_hash_map.h>

#include "explain/cut.h"
#include "record/trace/trace.h"

namespace lazuli::record {

/// Finds where a step ends when the user does not say. Layers, recurrent cells and an optimizer's
/// loop all repeat within one step, so the sign is not repetition alone, but the same op reading
/// the same parameter again after the step's work is done.
class StepDetector {
 public:
  /// Whether to cut before this op. It must be shown every op, and be reset at each cut.
  bool ends_before(const Trace& trace, const Call& call, const Invocation& invocation,
                   bool in_backward);
  void reset() {
    first_reads_ = {};  // Clearing would take as long as the largest step was.
    last_backward_ = kNone;
    outline_ = {};
  }
  /// Of the ops that it has been shown.
  const explain::Outline& outline() const { return outline_; }

 private:
  void note_backward();
  void note_parameter(const Invocation::Operand& operand);

  /// The node at which an op first read a parameter, by a hash of both.
  ska::flat_hash_map<uint64_t, NodeId> first_reads_;
  NodeId last_backward_ = kNone;
  explain::Outline outline_;
};

/// Whether a trace is so large that it is cut wherever it stands.
bool is_overfull(const Trace& trace);

}  // namespace lazuli::record
