// Products of matrices and vectors.

#include "ir/contraction.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

using namespace ir;

double product_cost(const Call& call) {
  const char* right = call.has_tensor("mat2") ? "mat2" : "batch2";
  if (!call.has_tensor(right)) return 0;
  const int64_t depth = std::max<int64_t>(call.operand(right).size(-2), 1);
  return static_cast<double>(call.outputs[0].layout.numel() * depth);
}

/// `x` times a coefficient. As in BLAS, a coefficient of zero hides any NaN in `x`.
Tensor scaled(Op& op, Op::Name coefficient, const Tensor& x) {
  if (op.known(coefficient) == 1) return x;
  const Tensor factor = op.operand(coefficient);
  return select(eq(factor, 0), 0, factor * x);
}

Tensor added_to_self(Op& op, const Tensor& product) {
  return scaled(op, "beta", op.operand("self")) + scaled(op, "alpha", product);
}

/// Contracts the last dimension of `a` with a vector.
Tensor times_vector(const Tensor& a, const Tensor& vector) {
  return dot_general(a, vector, {{a.rank() - 1}, {0}});
}

LOWER(mm, kLibrary | kMiniature | kLayer, .multiply_adds = product_cost) {
  return matmul(op.operand("self"), op.operand("mat2"));
}
LOWER(bmm, kLibrary | kMiniature | kLayer, .multiply_adds = product_cost) {
  return matmul(op.operand("self"), op.operand("mat2"));
}
LOWER(_int_mm, kLibrary, .multiply_adds = product_cost) {
  return matmul(op.operand("self"), op.operand("mat2"));
}
LOWER(mv, kLibrary | kMiniature | kLayer) {
  return times_vector(op.operand("self"), op.operand("vec"));
}
LOWER(dot, kLibrary | kMiniature) { return times_vector(op.operand("self"), op.operand("tensor")); }
LOWER(vdot, kLibrary) { return times_vector(op.operand("self"), op.operand("other")); }

LOWER(addmm, kLibrary | kMiniature | kLayer, .multiply_adds = product_cost) {
  return added_to_self(op, matmul(op.operand("mat1"), op.operand("mat2")));
}

LOWER(baddbmm, kLibrary | kMiniature, .multiply_adds = product_cost) {
  return added_to_self(op, matmul(op.operand("batch1"), op.operand("batch2")));
}

LOWER(addbmm, kLibrary, .multiply_adds = product_cost) {
  return added_to_self(op,
                       dot_general(op.operand("batch1"), op.operand("batch2"), {{0, 2}, {0, 1}}));
}

LOWER(addmv, kLibrary | kMiniature) {
  return added_to_self(op, times_vector(op.operand("mat"), op.operand("vec")));
}

LOWER(addr) {
  const Tensor column = op.operand("alpha") * unsqueeze(op.operand("vec1"), 1);
  return scaled(op, "beta", op.operand("self")) + column * op.operand("vec2");
}

LOWER(linalg_cross) {
  const Tensor a = op.operand("self");
  const Tensor b = op.operand("other");
  const int64_t dim = op.dim("dim", a.rank());
  const auto component = [&](int64_t i, int64_t j) {
    return narrow(a, dim, i, 1) * narrow(b, dim, j, 1) -
           narrow(a, dim, j, 1) * narrow(b, dim, i, 1);
  };
  return concatenate({component(1, 2), component(2, 0), component(0, 1)}, dim);
}

DESCRIBE(_addmm_activation, 0, .multiply_adds = product_cost);
DESCRIBE(_grouped_mm, 0, .multiply_adds = product_cost);
DESCRIBE(_scaled_mm, 0, .multiply_adds = product_cost);
DESCRIBE(_weight_int8pack_mm, 0, .multiply_adds = product_cost);
DESCRIBE(_weight_int4pack_mm_for_cpu, 0, .multiply_adds = product_cost);

}  // namespace
}  // namespace lazuli::lower
