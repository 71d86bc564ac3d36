#pragma once

#include <string>
#include <string_view>

#include "pjrt/executable.h"

namespace lazuli::pjrt {

/// A serialized `CompileOptionsProto`: the devices, the XLA options that Lazuli relies on, and then
/// the user's `xla_flags`, which are in the syntax of the variable `XLA_FLAGS`. Raises if they are
/// malformed; whether each flag exists, only a compile can tell.
std::string compile_options(std::string_view xla_flags, const Target& target, bool is_cpu);

}  // namespace lazuli::pjrt
