#pragma once

#include <c10/core/Storage.h>

#include "pjrt/completion.h"
#include "run/collectives/collective.h"

/// Collectives as StableHLO programs, whose data never leaves device memory.
namespace lazuli::run::collectives {

/// Any other goes through the host.
bool can_run_on_devices(Collective::Kind kind, DType dtype);

/// Launches this member's part, whose end it adds to `done`, and gives what comes back for the
/// inputs, which `memory` holds joined. `device_ids` are the members', and `serial` counts their
/// group's collectives.
c10::Storage exchange_on_devices(const Collective& collective, const Shape& device_ids,
                                 int64_t serial, const c10::Storage& memory,
                                 pjrt::Completion& done);

}  // namespace lazuli::run::collectives
