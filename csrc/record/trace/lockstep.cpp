#include "record/trace/lockstep.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "record/base/devices.h"
#include "support/limits.h"

namespace lazuli::record::lockstep {
namespace {

enum class Phase : uint8_t {
  kPass,      ///< a forward or backward pass
  kUpdating,  ///< the weights are yet to be updated
  kUpdated,   ///< the optimizer is done, but the weights may still be clipped or averaged
};

struct Replica {
  std::atomic<Phase> phase = Phase::kPass;
  std::atomic<bool> has_gradients = false;
  std::atomic<bool> has_exchanged = false;
};

std::array<Replica, kMaxDevices> by_device;

/// Before the update only a layer is a sure sign: one replica may log the norms of its weights, and
/// an optimizer may multiply matrices.
bool begins_a_pass(const Invocation& invocation, Phase phase) {
  const bool reads_weights = std::ranges::any_of(invocation.operands, [](const auto& operand) {
    return !operand.is_written && operand.tensor->requires_grad();
  });
  const bool is_layer = invocation.info.definition.is(lower::kLayer);
  if (phase == Phase::kUpdating) return reads_weights && is_layer;
  return is_layer || (reads_weights && c10::GradMode::is_enabled());
}

}  // namespace

void note_reduction() {
  auto& [phase, has_gradients, has_exchanged] = by_device.at(current_device);
  if (!has_gradients) return;
  has_exchanged = true;
  phase = Phase::kUpdating;
}

void enter_optimizer() {
  auto& [phase, has_gradients, has_exchanged] = by_device.at(current_device);
  if (has_exchanged) phase = Phase::kUpdating;
}

void leave_optimizer() {
  auto& [phase, has_gradients, has_exchanged] = by_device.at(current_device);
  if (has_exchanged) phase = Phase::kUpdated;
}

bool admits(const Invocation& invocation, bool in_backward) {
  auto& [phase, has_gradients, has_exchanged] = by_device[invocation.device];
  if (in_backward) has_gradients.store(true, std::memory_order_relaxed);
  if (in_backward || phase == Phase::kPass) return false;
  if (!begins_a_pass(invocation, phase)) return true;
  phase = Phase::kPass;
  has_gradients = false;
  return false;
}

}  // namespace lazuli::record::lockstep
