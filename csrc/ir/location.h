#pragma once

#include <string>

namespace lazuli::ir {

/// While it lives, the operations that this thread writes say that they come from `op` at `line`.
class Location {
 public:
  Location(const std::string& op, const std::string* line);
  Location(const Location&) = delete;
  Location& operator=(const Location&) = delete;
  ~Location();

  /// What to append to an operation: ` loc(...)`, or nothing.
  static const std::string& suffix();
};

}  // namespace lazuli::ir
