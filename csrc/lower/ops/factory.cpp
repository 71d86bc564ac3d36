#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

// XLA would drop a constant zero from a sum, which changes the sign of a -0.
LOWER(zero, kFillsSelf | kPointwise | kComplex) {
  const DType dtype = op.result_type().dtype;
  const Tensor hidden = hidden_zero(op.builder(), math_type(dtype));
  return hidden ? abs(hidden) : scalar(op.builder(), dtype, 0);
}

LOWER(fill, kFillsSelf | kPointwise | kComplex) {
  return full(op.builder(), op.result_type(), op.tensor("value"));
}

LOWER(eye, kComplex) {
  const Type type{DType::kI64, op.result_type().shape};
  return eq(iota(op.builder(), type, 0), iota(op.builder(), type, 1));
}

/// 0, 1, 2, ... for each element of the result.
Tensor counter(Op& op, DType dtype) {
  return iota(op.builder(), {dtype, {element_count(op.result_type().shape)}}, 0);
}

LOWER(arange, kSizedByNumbers) {
  const DType dtype = is_float(op.result_type().dtype) ? DType::kF64 : DType::kI64;
  Tensor values = counter(op, dtype);
  if (op.has("step")) values = values * op.tensor("step", dtype);
  return op.has("start") ? op.tensor("start", dtype) + values : values;
}

/// Even steps, computed in `dtype`. Each half is counted from its own end, so that both are exact.
Tensor even_steps(Op& op, DType dtype) {
  Tensor start = convert(op.tensor("start", op.result_type().dtype), dtype);
  const Tensor end = convert(op.tensor("end", op.result_type().dtype), dtype);
  const int64_t steps = op.integer("steps");
  if (steps == 1) return start;
  const Tensor step = divide_exactly(end - start, static_cast<double>(steps - 1));
  const Tensor index = counter(op, dtype);
  return select(index < steps / 2, start + step * index, end - step * (steps - 1 - index));
}

LOWER(linspace) {
  const DType dtype = op.result_type().dtype;
  return even_steps(op, is_float(dtype) ? math_type(dtype) : DType::kF64);
}

LOWER(logspace) { return pow(op.tensor("base", DType::kF64), even_steps(op, DType::kF64)); }

DESCRIBE(range, kSizedByNumbers);

}  // namespace
}  // namespace lazuli::lower
