#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace lazuli {

/// The arguments, streamed into one string.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

/// Raises what Python sees as a RuntimeError.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(concat(parts...));
}

}  // namespace lazuli
