#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace lazuli::explain {

/// Why recorded work is launched.
enum class Cut : uint8_t {
  kSync,      ///< the user said so
  kRead,      ///< the host needs a value, and will wait for it
  kDetected,  ///< a loop came round
  kOverfull,  ///< too much is pending
  kEager,     ///< each op is launched as it is recorded
  kReplay,    ///< a graph of `torch.compile` begins or ends
  kReplicas,  ///< a collective was called, or the update that follows one begins or ends
};

/// Which parts of a step a graph holds.
struct Outline {
  size_t ops = 0;
  /// The storage of the first tensor that requires a gradient and is read outside backward; or 0.
  uintptr_t first_parameter = 0;
  bool first_parameter_is_tracked = false;  ///< whether autograd was on at that read
  bool first_parameter_is_fresh = false;    ///< whether it has just been uploaded
  bool has_backward = false;
  /// The lowest sequence number among the autograd nodes whose backward it holds.
  uint64_t oldest_forward = std::numeric_limits<uint64_t>::max();
  /// Whether a parameter is written before its first backward op, and after its last.
  bool opens_with_update = false;
  bool closes_with_update = false;
};

}  // namespace lazuli::explain
