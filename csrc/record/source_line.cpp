#include "record/source_line.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include <vector>

#include "record/interpreter.h"

namespace lazuli::record {
namespace {

struct ForwardLine {
  uint64_t sequence_number = 0;
  const std::string* line = nullptr;
};

/// The slot for an autograd node. Each thread numbers its own nodes, and runs their backward.
ForwardLine& slot_of(uint64_t sequence_number) {
  thread_local std::vector<ForwardLine> recent(size_t{1} << 14);
  return recent[sequence_number % recent.size()];
}

}  // namespace

bool in_backward() { return torch::autograd::get_current_node() != nullptr; }

const std::string* source_line() {
  if (const auto node = torch::autograd::get_current_node()) {
    const ForwardLine& forward = slot_of(node->sequence_nr());
    if (forward.line != nullptr && forward.sequence_number == node->sequence_nr())
      return forward.line;
    return interpreter::current_line();
  }
  const std::string* line = interpreter::current_line();
  // Autograd makes an op's node before it calls the op, so the first op to see a number owns it.
  const uint64_t latest = at::sequence_number::peek() - 1;
  ForwardLine& slot = slot_of(latest);
  if (slot.line == nullptr || slot.sequence_number != latest) slot = {latest, line};
  return line;
}

}  // namespace lazuli::record
