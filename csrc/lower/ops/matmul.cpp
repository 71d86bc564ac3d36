// Products of matrices and vectors.

#include "ir/contraction.h"
#include "ir/sharding.h"
#include "lower/lookup.h"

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

LOWER(mm, kLibrary | kMiniature | kLayer | kComplex, .multiply_adds = product_cost) {
  return matmul(op.operand("self"), op.operand("mat2"), Sums::kRounded);
}
LOWER(bmm, kLibrary | kMiniature | kLayer | kComplex, .multiply_adds = product_cost) {
  return matmul(op.operand("self"), op.operand("mat2"), Sums::kRounded);
}
LOWER(_int_mm, kLibrary | kMiniature | kLayer, .multiply_adds = product_cost) {
  return matmul(op.operand("self"), op.operand("mat2"));
}
LOWER(mv, kLibrary | kMiniature | kLayer | kComplex) {
  return times_vector(op.operand("self"), op.operand("vec"));
}
LOWER(dot, kLibrary | kMiniature | kComplex) {
  return times_vector(op.operand("self"), op.operand("tensor"));
}
LOWER(vdot, kLibrary | kComplex) {
  return times_vector(conjugate(op.operand("self")), op.operand("other"));
}

LOWER(addmm, kLibrary | kMiniature | kLayer | kComplex, .multiply_adds = product_cost) {
  const Tensor a = op.operand("mat1");
  const Tensor b = op.operand("mat2");
  // cuBLAS adds before it rounds, but XLA does not give it every small product.
  constexpr int64_t kLarge = 16;
  if (op.builder().platform != Platform::kCuda || op.known("alpha") != 1 || op.known("beta") != 1 ||
      std::min({a.size(0), a.size(1), b.size(1)}) < kLarge) {
    return added_to_self(op, matmul(a, b));
  }
  const Tensor product = matmul(a, b, Sums::kRounded);
  return product + op.tensor("self", product.dtype());
}

LOWER(baddbmm, kLibrary | kMiniature | kComplex, .multiply_adds = product_cost) {
  return added_to_self(op, matmul(op.operand("batch1"), op.operand("batch2")));
}

LOWER(addbmm, kLibrary, .multiply_adds = product_cost) {
  return added_to_self(op,
                       dot_general(op.operand("batch1"), op.operand("batch2"), {{0, 2}, {0, 1}}));
}

LOWER(addmv, kLibrary | kMiniature | kComplex) {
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

LOWER(linalg_solve_triangular, kLibrary | kMiniature) {
  const Type result = op.result_type();
  const Tensor given = op.operand("self");
  const bool is_lower = !op.flag("upper");
  const Tensor row = unsqueeze(positions(op.builder(), given.size(-1)), 1);
  const Tensor column = positions(op.builder(), given.size(-1));
  Tensor triangle = select(is_lower ? column <= row : column >= row, given, 0);
  if (op.flag("unitriangular")) triangle = select(eq(row, column), 1, triangle);
  const int64_t rank = std::ssize(result.shape);
  Shape square = result.shape;
  square[rank - 2] = square[rank - 1] = given.size(-1);
  const Tensors operands{
      keep_whole(broadcast_to(triangle, square), {rank - 2, rank - 1}),
      keep_whole(broadcast_to(op.operand("B"), result.shape), {rank - 2, rank - 1})};
  return op.builder().emit("stablehlo.triangular_solve", operands, {operands[1].type()},
                           {{"left_side", op.flag("left")},
                            {"lower", is_lower},
                            {"unit_diagonal", false},
                            {"transpose_a", Enum{"transpose", "NO_TRANSPOSE"}}});
}

DESCRIBE(_addmm_activation, 0, .multiply_adds = product_cost);
DESCRIBE(_grouped_mm, 0, .multiply_adds = product_cost);
DESCRIBE(_scaled_mm, 0, .multiply_adds = product_cost);

}  // namespace
}  // namespace lazuli::lower
