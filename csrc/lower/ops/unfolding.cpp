// Ops that lay sliding windows out side by side, and those that add them back up.

#include "ir/dims.h"
#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(unfold_backward, kLibrary | kComplex) {
  const Shape shape = op.result_type().shape;
  const Tensor grad = op.operand("grad_in");
  if (shape.empty()) return sum(grad, all_dims(grad));
  const int64_t dim = op.dim("dim", std::ssize(shape));
  const Tensor index =
      window_positions(op.builder(), grad.size(dim), grad.size(-1), op.integer("step"));
  return sum_along(move_dims(grad, grad.rank() - 1, dim + 1), dim, index, shape[dim]);
}

/// The rows (`axis` 0) or columns (1) of the image that each window covers, padding included.
Tensor patch_positions(Op& op, int64_t axis, int64_t size) {
  const int64_t kernel = op.integers("kernel_size", 2)[axis];
  const int64_t stride = op.integers("stride", 2)[axis];
  const int64_t dilation = op.integers("dilation", 2)[axis];
  const int64_t count =
      window_count(size + 2 * op.integers("padding", 2)[axis], kernel, stride, dilation);
  return window_positions(op.builder(), count, kernel, stride, dilation);
}

LOWER(im2col, kLibrary) {
  const Tensor x = op.tensor("self");
  const Shape padding = op.integers("padding", 2);
  const Shape border{0, padding[0], padding[1]};
  const Tensor planes = reshape(x, {element_count(leading(x.shape(), 2)), x.size(-2), x.size(-1)});
  const Tensor columns =
      take_along(pad(planes, 0, border, border), 2, patch_positions(op, 1, x.size(-1)));
  return transpose(take_along(columns, 1, patch_positions(op, 0, x.size(-2))), {0, 2, 4, 1, 3});
}

LOWER(col2im, kLibrary) {
  const Shape shape = op.result_type().shape;
  const Shape size = trailing(shape, 2);
  const Shape padding = op.integers("padding", 2);
  const Tensor rows = patch_positions(op, 0, size[0]) - padding[0];
  const Tensor columns = patch_positions(op, 1, size[1]) - padding[1];
  const Tensor patches =
      reshape(op.operand("self"), {element_count(leading(shape, 2)), rows.size(1), columns.size(1),
                                   rows.size(0), columns.size(0)});
  return sum_along(sum_along(transpose(patches, {0, 3, 1, 4, 2}), 1, rows, size[0]), 2, columns,
                   size[1]);
}

}  // namespace
}  // namespace lazuli::lower
