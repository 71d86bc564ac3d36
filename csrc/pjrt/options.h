#pragma once

#include <string>

#include "pjrt/executable.h"
#include "pjrt/plugin.h"

namespace lazuli::pjrt {

/// A serialized `CompileOptionsProto`: the devices, the flags that Lazuli relies on unless XLA has
/// `parsed` them, and then the `given` ones. Whether each of those exists, only a compile can tell.
std::string compile_options(const Flags& given, std::string_view parsed, const Target& target,
                            bool is_cpu);

}  // namespace lazuli::pjrt
