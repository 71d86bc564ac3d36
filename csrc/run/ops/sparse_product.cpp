// A sparse matrix times a dense one. The sparse one has `output_size` rows, and comes as a row, a
// column and a value for each entry. Those may be in any order, and may repeat a place.

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace lazuli::run {
namespace {

void check_coordinates(const at::Tensor& indices, int64_t size, const char* kind) {
  const at::Tensor outside = indices.masked_select(indices.lt(0).logical_or(indices.ge(size)));
  TORCH_CHECK(outside.numel() == 0, "A sparse matrix of ", size, " ", kind, "s has an entry in ",
              kind, " ", outside[0].item<int64_t>(), ".");
}

at::Tensor sparse_product(const at::Tensor& values, const at::Tensor& rows,
                          const at::Tensor& columns, const at::Tensor& dense,
                          c10::IntArrayRef output_size) {
  TORCH_CHECK(values.dim() == 1 && rows.sizes() == values.sizes() &&
                  columns.sizes() == values.sizes() && dense.dim() == 2 && output_size.size() == 1,
              "sparse_product needs three vectors of one length, a matrix and a number of rows.");
  check_coordinates(rows, output_size[0], "row");
  check_coordinates(columns, dense.size(0), "column");
  const at::ScalarType wide = c10::promoteTypes(dense.scalar_type(), at::kFloat);
  const at::Tensor terms = dense.index_select(0, columns).to(wide).mul_(values.unsqueeze(1));
  return terms.new_zeros({output_size[0], dense.size(1)})
      .index_add_(0, rows, terms)
      .to(dense.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def(
      "sparse_product(Tensor values, Tensor rows, Tensor columns, Tensor dense, "
      "int[1] output_size) -> Tensor");
  m.impl("sparse_product", c10::DispatchKey::CPU, &sparse_product);
}

}  // namespace lazuli::run
