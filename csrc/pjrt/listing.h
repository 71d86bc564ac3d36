#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lazuli::pjrt {

/// An instruction of an optimized program.
struct Operation {
  std::string opcode;  ///< `fusion`
  std::string target;  ///< of a custom call: `__cudnn$convForward`
  int element_type;    ///< of its first operand, as XLA's `PrimitiveType`; 0 if it has none
};

/// Those of an `HloModuleProto` that are launched by themselves: the entry's, and once each those
/// in its loops and branches.
std::vector<Operation> read_operations(std::string_view program);

}  // namespace lazuli::pjrt
