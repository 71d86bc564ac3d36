#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

// Results are reshaped to the recorded shape, so `keepdim` needs no attention.

LOWER(sum, kLibrary | kMiniature | kSums | kComplex) {
  const Tensor x = cast_self(op);
  return sum(x, reduced_dims(op, x));
}

LOWER(nansum, kLibrary | kMiniature) {
  const Tensor x = op.tensor("self");
  const DType dtype = op.result_type().dtype;
  const Tensor numbers = convert(select(is_nan(x), 0, x), dtype);
  return sum(convert(numbers, math_type(dtype)), reduced_dims(op, x));
}

LOWER(prod, kLibrary | kMiniature | kComplex) {
  const Tensor x = cast_self(op);
  return product(x, reduced_dims(op, x));
}

LOWER(trace, kLibrary | kComplex) {
  const Tensor x = cast_self(op);
  return sum(select(eq(positions(x, 0), positions(x, 1)), x, 0), {0, 1});
}

LOWER(count_nonzero, kLibrary | kReduces | kMiniature) {
  const Tensor x = op.tensor("self", DType::kBool);
  return sum(convert(x, DType::kI64), reduced_dims(op, x));
}

/// For `any` and `all` alone, an empty list of dimensions reduces nothing.
Shape logical_dims(const Op& op, const Tensor& x) {
  return op.has("dim") && op.integers("dim").empty() ? Shape{} : reduced_dims(op, x);
}

LOWER(any, kLibrary | kMiniature | kReduces) {
  const Tensor x = op.tensor("self", DType::kBool);
  return max(x, logical_dims(op, x));
}

LOWER(all, kLibrary | kMiniature | kReduces) {
  const Tensor x = op.tensor("self", DType::kBool);
  return min(x, logical_dims(op, x));
}

LOWER(amax, kLibrary | kMiniature | kReduces) {
  const Tensor x = op.operand("self");
  return max(x, reduced_dims(op, x));
}

LOWER(amin, kLibrary | kMiniature | kReduces) {
  const Tensor x = op.operand("self");
  return min(x, reduced_dims(op, x));
}

LOWER(aminmax, kLibrary | kMiniature) {
  const Tensor x = op.operand("self");
  const Shape dims = reduced_dims(op, x);
  return {min(x, dims), max(x, dims)};
}

enum class Extreme : uint8_t { kMin, kMax };

/// The extremes of `self` along `dim`, and the indices at which they first occur. NaN beats any
/// number.
Tensors find_extreme(Op& op, Extreme extreme) {
  const bool largest = extreme == Extreme::kMax;
  const auto keep_winner = [=](const Tensors& a, const Tensors& b) -> Tensors {
    const Tensor beats = (largest ? a[0] > b[0] : a[0] < b[0]) | (is_nan(a[0]) & ~is_nan(b[0]));
    const Tensor ties = eq(a[0], b[0]) | (is_nan(a[0]) & is_nan(b[0]));
    const Tensor wins = beats | (ties & (a[1] < b[1]));
    return {select(wins, a[0], b[0]), select(wins, a[1], b[1])};
  };
  const auto [x, dim] = along_dim(op, promote(op, "self")[0]);
  const Tensor loser = (largest ? lowest : highest)(op.builder(), x.dtype());
  return reduce({x, positions(x, dim)}, {loser, highest(op.builder(), DType::kI64)}, {dim},
                keep_winner);
}

LOWER(argmax, kLibrary | kMiniature) { return find_extreme(op, Extreme::kMax)[1]; }
LOWER(argmin, kLibrary | kMiniature) { return find_extreme(op, Extreme::kMin)[1]; }
LOWER(max, kLibrary | kMiniature | kReduces) {
  return op.has("dim") ? find_extreme(op, Extreme::kMax) : lower_amax(op);
}
LOWER(min, kLibrary | kMiniature | kReduces) {
  return op.has("dim") ? find_extreme(op, Extreme::kMin) : lower_amin(op);
}

LOWER(logsumexp, kLibrary | kReduces | kMiniature) {
  const Tensor x = float_self(op);
  const Shape dims = reduced_dims(op, x);
  const Tensor largest = max(x, dims, true);
  const Tensor shift = select(is_infinite(largest), 0, largest);
  return log(sum(exp(x - shift), dims, true)) + shift;
}

}  // namespace
}  // namespace lazuli::lower
