#pragma once

#include <array>

#include "lower/op.h"

/// Reads arguments by the conventions that whole families of ops share.
namespace lazuli::lower {

/// A tensor or a number, rounded to `dtype` and then widened to its `math_type`.
inline Tensor read_as(Op& op, Op::Name name, DType dtype) {
  return ir::convert(op.tensor(name, dtype), math_type(dtype));
}

/// The arguments, read as their common dtype. That is not the result's dtype for a comparison, and
/// need not be for an in-place or `out=` call.
template <class... Names>
std::array<Tensor, sizeof...(Names)> promote(Op& op, Names... names) {
  const DType dtype = op.common_dtype({names...});
  return {read_as(op, names, dtype)...};
}

/// The same for an op that turns integers into floats.
template <class... Names>
std::array<Tensor, sizeof...(Names)> promote_to_float(Op& op, Names... names) {
  const DType common = op.common_dtype({names...});
  const DType dtype = is_float(part_type(common)) ? common : op.result_type().dtype;
  return {read_as(op, names, dtype)...};
}

/// `function` of the promoted `self` and `other`.
inline Tensor with_promoted(Op& op, Tensor (*function)(const ir::Operand&, const ir::Operand&)) {
  const auto [a, b] = promote(op, "self", "other");
  return function(a, b);
}

/// `self`, for an op that turns integers into floats.
inline Tensor float_self(Op& op) { return promote_to_float(op, "self")[0]; }

/// `self`, for an op that first casts it to the result's dtype, as `sum` does.
inline Tensor cast_self(Op& op) { return read_as(op, "self", op.result_type().dtype); }

/// The dimensions of `x` that `dim` names; all of them if it is absent or empty.
inline Shape reduced_dims(const Op& op, const Tensor& x) {
  Shape dims = op.has("dim") && x.rank() > 0 ? op.integers("dim") : Shape{};
  for (int64_t& dim : dims) dim = (dim + x.rank()) % x.rank();
  return dims.empty() ? ir::all_dims(x) : dims;
}

/// A tensor and the dimension along which an op works on it.
struct Lanes {
  Tensor x;
  int64_t dim = 0;
};

/// `x` along `dim`. It is flattened if it is 0-dim, or if there is no such argument.
inline Lanes along_dim(const Op& op, const Tensor& x) {
  if (x.rank() == 0 || !op.has("dim")) return {ir::reshape(x, {x.numel()}), 0};
  return {x, op.dim("dim", x.rank())};
}

}  // namespace lazuli::lower
