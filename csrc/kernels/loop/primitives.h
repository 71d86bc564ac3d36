#pragma once

#include <optional>

#include "kernels/loop/values.h"

namespace lazuli::kernels::LAZULI_ISA {

/// For a term that has operands, the first of which has the dtype `from`.
Operation operation_for(const Term& term, DType from, int64_t row);

/// `outer(inner(a, b), c)`, or if `is_reversed` `outer(c, inner(a, b))`, in one trip through the
/// cache and with both roundings. Nothing unless each adds, subtracts or multiplies floats.
std::optional<Operation> operation_for(const Term& inner, const Term& outer, bool is_reversed);

/// Repeats each value along a row.
Operation expansion(DType dtype, int64_t row);

}  // namespace lazuli::kernels::LAZULI_ISA
