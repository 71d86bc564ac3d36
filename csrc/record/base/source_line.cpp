#include "record/base/source_line.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include <vector>

#include "explain/ledger.h"
#include "record/base/interpreter.h"
#include "support/settings.h"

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

uint64_t running_sequence_number() { return torch::autograd::get_current_node()->sequence_nr(); }

uint64_t next_sequence_number() { return at::sequence_number::peek(); }

const std::string* source_line() {
  if (const auto node = torch::autograd::get_current_node()) {
    const ForwardLine& forward = slot_of(node->sequence_nr());
    const bool is_known = forward.line != nullptr && forward.sequence_number == node->sequence_nr();
    const std::string* line = is_known ? forward.line : interpreter::current_line();
    if (line == nullptr || !settings().check_nans) return line;
    return explain::intern(*line + ", in the backward pass (" + node->name() + ")");
  }
  const std::string* line = interpreter::current_line();
  // Autograd makes an op's node before it calls the op, so the first op to see a number owns it.
  const uint64_t latest = at::sequence_number::peek() - 1;
  ForwardLine& slot = slot_of(latest);
  if (slot.line == nullptr || slot.sequence_number != latest) slot = {latest, line};
  return line;
}

}  // namespace lazuli::record
