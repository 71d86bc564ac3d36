#pragma once

#include <ATen/core/Tensor.h>

#include "run/collectives/pending.h"

namespace lazuli::record {

/// A collective on device tensors of one dtype. Its layouts and line are filled in from them.
struct CollectiveCall {
  run::collectives::Collective collective;
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> outputs;
};

/// Records the calls and launches the step, so that none is left waiting for a cut while this
/// replica does something else. It waits for no other replica, unless it is far ahead of one.
void record_collectives(run::collectives::Channel& channel, std::vector<CollectiveCall> calls);

}  // namespace lazuli::record
