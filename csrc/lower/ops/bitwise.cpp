#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

Tensor truth(Op& op, Op::Name name) { return op.tensor(name, DType::kBool); }

LOWER(logical_not) { return ~truth(op, "self"); }
LOWER(logical_and) { return truth(op, "self") & truth(op, "other"); }
LOWER(logical_or) { return truth(op, "self") | truth(op, "other"); }
LOWER(logical_xor) { return truth(op, "self") ^ truth(op, "other"); }

LOWER(bitwise_not) { return ~op.tensor("self"); }
LOWER(bitwise_and) { return with_promoted(op, operator&); }
LOWER(bitwise_or) { return with_promoted(op, operator|); }
LOWER(bitwise_xor) { return with_promoted(op, operator^); }

// XLA and eager agree on a count that is negative or too large: every bit is shifted out.
LOWER(bitwise_left_shift) { return with_promoted(op, operator<<); }
LOWER(bitwise_right_shift) { return with_promoted(op, operator>>); }

const Registration kShiftOperators[] = {
    {"__lshift__", {lower_bitwise_left_shift}},
    {"__ilshift__", {lower_bitwise_left_shift}},
    {"__rshift__", {lower_bitwise_right_shift}},
    {"__irshift__", {lower_bitwise_right_shift}},
};

}  // namespace
}  // namespace lazuli::lower
