#pragma once

#include <optional>

#include "kernels/loop/values.h"

namespace lazuli::kernels::LAZULI_ISA {

struct Operands {
  Values a, b, c;
  void* out;
  /// Elements, which are computed in whole chunks; for an operation on rows, the rows.
  int64_t count;
  /// Meanwhile as many elements are fetched from here, unless it is `out`.
  const void* ahead;
};

/// A primitive, ready to run. Each element is rounded on its own, so a result does not depend on
/// which ops share a loop.
struct Operation {
  void (*run)(const Operation&, const Operands&) = nullptr;
  void (*library_function)() = nullptr;
  int64_t row = 1;
};

/// For a term that has operands, the first of which has the dtype `from`.
Operation operation_for(const Term& term, DType from, int64_t row);

/// `outer(inner(a, b), c)`, or if `is_reversed` `outer(c, inner(a, b))`, in one trip through the
/// cache and with both roundings. Nothing unless each adds, subtracts or multiplies floats.
std::optional<Operation> operation_for(const Term& inner, const Term& outer, bool is_reversed);

/// Repeats each value along a row.
Operation expansion(DType dtype, int64_t row);

}  // namespace lazuli::kernels::LAZULI_ISA
