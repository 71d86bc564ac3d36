#pragma once

#include "record/predict/invocation.h"

/// Finds the ops between an exchange of gradients and the next forward pass. Replicas stay
/// bit-identical only if these round alike on each, whatever else one of them records or reads.
/// So they make steps of their own, which XLA gets only in device memory, and then unfused.
namespace lazuli::record::lockstep {

/// A reduction over the replicas was recorded. After a backward pass it begins the update.
void note_reduction();
/// An optimizer's step begins, or ends. Neither counts until gradients have been exchanged.
void enter_optimizer();
void leave_optimizer();

/// Whether this op, the next to be recorded, belongs to the update.
bool admits(const Invocation& invocation, bool in_backward);

}  // namespace lazuli::record::lockstep
