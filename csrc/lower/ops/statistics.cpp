#include <cmath>

#include "lower/common_formulas.h"
#include "lower/lookup.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// How many elements of `x` go into each result of a reduction over `dims`.
double reduced_count(const Tensor& x, const Shape& dims) {
  double count = 1;
  for (const int64_t dim : dims) count *= static_cast<double>(x.size(dim));
  return count;
}

Tensor average(const Tensor& x, const Shape& dims) {
  return divide_exactly(sum(x, dims, true), reduced_count(x, dims));
}

LOWER(mean, kLibrary | kMiniature | kSums | kComplex) {
  const Tensor x = op.operand("self");
  return average(x, reduced_dims(op, x));
}

struct Spread {
  Tensor variance;
  Tensor mean;
};

Spread moments(Op& op) {
  if (op.builder().is_for_loop && op.type("self").dtype == DType::kF64)
    throw Unsupported("its sum may overflow where eager's running mean does not");
  // Eager sums in float64, where the squares of a float32 neither overflow nor vanish.
  const Tensor x = op.builder().is_for_loop ? op.tensor("self", DType::kF64) : op.operand("self");
  const Shape dims = reduced_dims(op, x);
  const Tensor mean = average(x, dims);
  // The mean is rounded. Left in, its error would give a constant tensor a positive variance.
  const Tensor rough = x - mean;
  const Tensor deviation = rough - average(rough, dims);
  const Tensor correction = op.has("correction") ? op.tensor("correction", DType::kF64)
                                                 : scalar(op.builder(), DType::kF64, 1);
  const Tensor freedom = maximum(reduced_count(x, dims) - correction, 0);
  return {sum(deviation * deviation, dims, true) / convert(freedom, x.dtype()), mean};
}

LOWER(var, kLibrary | kMiniature | kReduces) { return moments(op).variance; }
LOWER(std, kLibrary | kMiniature | kReduces) { return sqrt(moments(op).variance); }

LOWER(var_mean, kLibrary | kMiniature | kReduces) {
  const auto [variance, mean] = moments(op);
  return {variance, mean};
}

LOWER(std_mean, kLibrary | kReduces | kMiniature) {
  const auto [variance, mean] = moments(op);
  return {sqrt(variance), mean};
}

/// The sum of `|x|^order` over `dims`, which are kept.
Tensor power_sum(const Tensor& x, double order, const Shape& dims) {
  if (order == 1) return sum(abs(x), dims, true);
  if (order == 2) return sum(x * x, dims, true);
  return sum(pow(abs(x), order), dims, true);
}

Tensor vector_norm(const Tensor& x, double order, const Shape& dims) {
  if (order == 0) return sum(convert(ne(x, 0), x.dtype()), dims, true);
  if (reduced_count(x, dims) == 1) return abs(x);
  if (order == kInfinity) return maximum(max(abs(x), dims, true), 0);
  if (order == -kInfinity) return min(abs(x), dims, true);
  Tensor total = power_sum(x, order, dims);
  if (order == 1) return total;
  return order == 2 ? sqrt(total) : pow(total, 1 / order);
}

Tensor norm_operand(Op& op) {
  const Tensor x = op.tensor("self");
  return convert(is_complex(x.dtype()) ? abs(x) : x, math_type(op.result_type().dtype));
}

LOWER(linalg_vector_norm, kLibrary | kMiniature | kReduces | kComplex) {
  const Tensor x = norm_operand(op);
  return vector_norm(x, op.constant("ord"), reduced_dims(op, x));
}

LOWER(linalg__powsum, kLibrary) {
  const Tensor x = op.operand("self");
  return power_sum(x, op.constant("ord"), reduced_dims(op, x));
}

LOWER(norm, kLibrary | kReduces | kMiniature | kComplex) {
  const Tensor x = norm_operand(op);
  return vector_norm(x, op.has("p") ? op.constant("p") : 2, reduced_dims(op, x));
}

/// With equal bounds it spans the data, and fails unless that is finite.
LOWER(histc, kLibrary | kMayFail) {
  const Tensor x = flatten(op.tensor("self"));
  if (x.numel() == 0 || math_type(x.dtype()) != x.dtype()) throw Unsupported("its data");
  Tensor low = op.tensor("min", x.dtype());
  Tensor high = op.tensor("max", x.dtype());
  if (const auto least = op.known("min"), most = op.known("max");
      !least || !most || !(*least < *most) || !std::isfinite(*most - *least)) {
    const Tensor spans_data = eq(low, high);
    low = select(spans_data, min(x, {0}), low);
    high = select(spans_data, max(x, {0}), high);
    const Tensor margin = convert(eq(low, high), x.dtype());
    low = low - margin;
    high = high + margin;
    op.require((low < high) & ~is_infinite(low) & ~is_infinite(high));
  }
  const int64_t bins = op.integer("bins");
  const Tensor bin =
      minimum(convert(quotient((x - low) * bins, high - low), DType::kI64), bins - 1);
  const Tensor ones = full(op.builder(), {DType::kI64, x.shape()}, 1);
  return sum_along(ones, 0, select((x >= low) & (x <= high), bin, -1), bins);
}

LOWER(renorm, kLibrary) {
  const auto [x, dim] = along_dim(op, op.operand("self"));
  Shape others = all_dims(x);
  std::erase(others, dim);
  const Tensor norm = vector_norm(x, op.constant("p"), others);
  const Tensor limit = op.operand("maxnorm");
  return x * select(norm > limit, limit / (norm + 1e-7), 1);
}

}  // namespace
}  // namespace lazuli::lower
