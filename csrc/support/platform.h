#pragma once

#include <cstdint>

namespace lazuli {

/// Which of XLA's compilers a plugin has.
enum class Platform : uint8_t { kCpu, kCuda, kOther };

}  // namespace lazuli
