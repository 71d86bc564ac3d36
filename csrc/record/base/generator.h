#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "record/base/devices.h"

namespace lazuli::record {

/// The generator of device "xla" that ops use unless they are given one. Its offset is the number
/// of keys drawn since it was seeded.
const at::Generator& default_generator(int device = current_device);

/// Advances `generator` (an "xla" or CPU one; by default the device's), and gives the key that
/// decides all that one op draws. It is called as the op is recorded, so draws ignore cuts.
int64_t next_key(const std::optional<at::Generator>& generator, int device = current_device);

/// From now on this thread draws the keys that a body would use in these iterations of nested
/// `while_loop`s, outermost first.
void draw_as_in(std::vector<int64_t> iterations);

}  // namespace lazuli::record
