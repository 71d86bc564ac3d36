#pragma once

#include <string>
#include <string_view>

namespace lazuli::pjrt {

/// An equivalent module that the CPU plugin runs on the thread that executes it. `@main` must be
/// the module's last function, and end with a `func.return` on a line of its own.
std::string keep_on_calling_thread(std::string_view stablehlo);

}  // namespace lazuli::pjrt
