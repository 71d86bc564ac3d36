// What is known of the common ops that have no lowering.

#include "lower/op.h"

namespace lazuli::lower {
namespace {

/// A recurrence divides its gates by its hidden units.
Shape gates_and_units(const Call& call) {
  Shape sizes = call.operand("weight").sizes;
  sizes.push_back(4 * call.operand("weight").size(-1));
  return sizes;
}

double recurrence_cost(const Call& call) {
  const Layout& sequence = call.operands[0];
  return static_cast<double>(sequence.size(0) * sequence.size(1) * call.operand("weight").numel());
}

DESCRIBE(lstm_steps, kMiniature, .multiply_adds = recurrence_cost,
         .sizes_in_ratio = gates_and_units);
DESCRIBE(lstm_steps_backward, kMiniature, .multiply_adds = recurrence_cost,
         .sizes_in_ratio = gates_and_units);
DESCRIBE(gru_steps, kMiniature, .multiply_adds = recurrence_cost,
         .sizes_in_ratio = gates_and_units);
DESCRIBE(gru_steps_backward, kMiniature, .multiply_adds = recurrence_cost,
         .sizes_in_ratio = gates_and_units);

}  // namespace
}  // namespace lazuli::lower
