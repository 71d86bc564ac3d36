#include "pjrt/listing.h"

#include <algorithm>
#include <array>
#include <map>

#include "pjrt/protobuf.h"

namespace lazuli::pjrt {

std::vector<Operation> read_operations(std::string_view program) {
  using namespace protobuf;
  // Field numbers, from xla/service/hlo.proto and xla/xla_data.proto.
  constexpr int kComputations = 3, kEntryId = 6;
  constexpr int kInstructions = 2, kComputationId = 5;
  constexpr int kOpcode = 2, kShape = 3, kTarget = 28, kId = 35, kOperands = 36, kCalled = 38;
  constexpr int kElementType = 2;
  constexpr std::array kControl{"while", "conditional", "call", "async-start"};

  std::map<int64_t, std::string_view> computations;
  for (const std::string_view computation : read_bytes(program, kComputations))
    computations[read_integer(computation, kComputationId)] = computation;

  std::vector<Operation> operations;
  std::vector<int64_t> pending{read_integer(program, kEntryId)};
  while (!pending.empty()) {
    const std::string_view computation = computations[pending.back()];
    pending.pop_back();
    std::map<int64_t, int> types;
    for (const std::string_view instruction : read_bytes(computation, kInstructions)) {
      const std::string opcode(read_string(instruction, kOpcode));
      const std::vector<int64_t> operands = read_integers(instruction, kOperands);
      types[read_integer(instruction, kId)] =
          static_cast<int>(read_integer(read_string(instruction, kShape), kElementType));
      operations.push_back({opcode, std::string(read_string(instruction, kTarget)),
                            operands.empty() ? 0 : types[operands[0]]});
      if (std::ranges::count(kControl, opcode) > 0)
        std::ranges::copy(read_integers(instruction, kCalled), std::back_inserter(pending));
    }
  }
  return operations;
}

}  // namespace lazuli::pjrt
