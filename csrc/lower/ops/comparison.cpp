#include "ir/movement.h"
#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(eq, kComplex) { return with_promoted(op, eq); }
LOWER(ne, kComplex) { return with_promoted(op, ne); }
LOWER(lt) { return with_promoted(op, operator<); }
LOWER(le) { return with_promoted(op, operator<=); }
LOWER(gt) { return with_promoted(op, operator>); }
LOWER(ge) { return with_promoted(op, operator>=); }
LOWER(maximum) { return with_promoted(op, maximum); }
LOWER(minimum) { return with_promoted(op, minimum); }

LOWER(fmax) {
  const auto [a, b] = promote(op, "self", "other");
  return select((a < b) | is_nan(a), b, a);
}

LOWER(fmin) {
  const auto [a, b] = promote(op, "self", "other");
  return select((a > b) | is_nan(a), b, a);
}

LOWER(isnan, kComplex) { return is_nan(op.tensor("self")); }
LOWER(isinf) { return is_infinite(op.tensor("self")); }

LOWER(isposinf) {
  const Tensor x = op.tensor("self");
  return is_infinite(x) & (x > 0);
}

LOWER(isneginf) {
  const Tensor x = op.tensor("self");
  return is_infinite(x) & (x < 0);
}

// Unlike `maximum` and `minimum`, these keep the sign of a zero that equals the bound.
Tensor at_least(const Tensor& x, const Tensor& low) {
  return select((x < low) | is_nan(low), low, x);
}
Tensor at_most(const Tensor& x, const Tensor& high) {
  return select((x > high) | is_nan(high), high, x);
}

LOWER(clamp_min) { return at_least(op.operand("self"), op.operand("min")); }
LOWER(clamp_max) { return at_most(op.operand("self"), op.operand("max")); }

LOWER(clamp) {
  Tensor x = op.operand("self");
  if (op.has("min")) x = at_least(x, op.operand("min"));
  if (op.has("max")) x = at_most(x, op.operand("max"));
  return x;
}

LOWER(where, kPointwise | kComplex) {
  const DType dtype = op.result_type().dtype;
  return select(op.tensor("condition", DType::kBool), op.tensor("self", dtype),
                op.tensor("other", dtype));
}

LOWER(masked_fill, kPointwise | kComplex) {
  const Tensor x = op.tensor("self");
  if (is_complex(op.type("value").dtype) && !is_complex(x.dtype()))
    throw Unsupported("ATen refuses the value if it has an imaginary part");
  return select(op.tensor("mask", DType::kBool), op.tensor("value", x.dtype()), x);
}

LOWER(isin) {
  constexpr int64_t kFewCandidates = 64;  // Beyond some such number, ATen's sorting wins.
  constexpr int64_t kOneByOne = 8;  // So many, such as a model's last tokens, fit into a loop.
  const Op::Name one = op.has("element") ? "element" : "elements";
  const Op::Name among = op.has("test_element") ? "test_element" : "test_elements";
  const auto [x, candidates] = promote(op, one, among);
  const int64_t count = element_count(candidates.shape());
  if (count > kFewCandidates) throw Unsupported("many candidates");
  const Tensor list = reshape(candidates, {count});
  Tensor found = full(op.builder(), {DType::kBool, x.shape()}, 0);
  if (count <= kOneByOne) {
    for (int64_t i = 0; i < count; ++i) found = found | eq(x, reshape(narrow(list, 0, i, 1), {}));
  } else {
    found = max(eq(unsqueeze(x, x.rank()), list), {x.rank()});
  }
  return op.flag("invert") ? ~found : found;
}

LOWER(heaviside) {
  const auto [x, at_zero] = promote(op, "self", "values");
  return select(eq(x, 0), at_zero, convert(x > 0, x.dtype()));
}

}  // namespace
}  // namespace lazuli::lower
