// Formulas for the products of a sparse matrix and a dense one.

#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include <array>

#include "record/base/sparse_parts.h"
#include "record/dispatch/sparse/entries.h"
#include "record/dispatch/sparse/kernels.h"

namespace lazuli::record::sparse {
namespace {

using at::Scalar;
using at::Tensor;
using Pair = std::array<Tensor, 2>;

/// `a * b` in 32 bits or more.
Tensor wide_product(const Tensor& a, const Tensor& b) {
  const at::ScalarType wide = c10::promoteTypes(a.scalar_type(), at::kFloat);
  return a.to(wide).mul(b.to(wide));
}

/// The dot product of each row of `a` with that of `b`, rounded once.
Tensor row_products(const Tensor& a, const Tensor& b) {
  return wide_product(a, b).sum(1).to(a.scalar_type());
}

/// A sparse matrix of floats.
struct Matrix {
  Tensor rows, columns, values;
  int64_t height, width;

  static std::optional<Matrix> of(const Tensor& x) {
    if (x.dim() != 2 || !x.is_floating_point() || x.numel() == 0) return {};
    const auto entries = Entries::of(x);
    if (!entries || entries->coordinates.size() != 2) return {};
    return Matrix{entries->coordinates[0], entries->coordinates[1], entries->values, x.size(0),
                  x.size(1)};
  }

  Matrix transposed() const { return {columns, rows, values, width, height}; }

  Tensor times(const Tensor& dense) const {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("lazuli::sparse_product", "")
                               .typed<Tensor(const Tensor&, const Tensor&, const Tensor&,
                                             const Tensor&, c10::IntArrayRef)>();
    return op.call(values, rows, columns, dense.contiguous(), {height});
  }

  /// The elements of `a @ b.T` at the entries.
  Tensor sample(const Tensor& a, const Tensor& b) const {
    return row_products(a.index_select(0, rows), b.index_select(0, columns));
  }

  /// A number for each entry, divided by the number of entries in its row.
  Tensor averaged(const Tensor& each) const {
    const Tensor counts = rows.new_zeros({height}).index_add_(0, rows, rows.new_ones(rows.sizes()));
    return each.div(counts.index_select(0, rows));
  }
};

bool can_multiply(const Tensor& a, const Tensor& b) {
  return a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0) && a.dtype() == b.dtype();
}

Result mm(const Tensor& a, const Tensor& b) {
  if (!can_multiply(a, b) || has_sparse_layout(a) == has_sparse_layout(b)) return {};
  if (const auto left = Matrix::of(a)) return left->times(b);
  if (const auto right = Matrix::of(b)) return right->transposed().times(a.t()).t().contiguous();
  return {};
}

Result mv(const Tensor& matrix, const Tensor& vector) {
  if (vector.dim() != 1 || has_sparse_layout(vector)) return {};
  const Result column = mm(matrix, vector.unsqueeze(1));
  return column ? Result(column->squeeze(1)) : Result();
}

Result addmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
             const Scalar& alpha) {
  if (!can_multiply(a, b) || has_sparse_layout(self) || self.dtype() != a.dtype() ||
      !at::is_expandable_to(self.sizes(), {a.size(0), b.size(1)}) || beta.isComplex() ||
      alpha.isComplex()) {
    return {};
  }
  Result product = mm(a, b);
  if (product && !alpha.equal(1)) product->mul_(alpha);
  if (product && !beta.equal(0)) product->add_(self, beta.toDouble());
  return product;
}

Result sampled_addmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                     const Scalar& alpha) {
  if (self.layout() != at::kSparseCsr || !can_multiply(a, b) || has_sparse_layout(a) ||
      has_sparse_layout(b) || self.dtype() != a.dtype() ||
      !self.sizes().equals({a.size(0), b.size(1)}) || beta.isComplex() || alpha.isComplex()) {
    return {};
  }
  const auto matrix = Matrix::of(self);
  if (!matrix) return {};
  return with_values(self,
                     matrix->sample(a, b.t()).mul_(alpha).add_(matrix->values, beta.toDouble()));
}

/// The name that `scatter_reduce` has for a reduction that picks one term. Empty for any other.
std::string_view extreme_named(std::string_view reduction) {
  if (reduction == "max" || reduction == "amax") return "amax";
  return reduction == "min" || reduction == "amin" ? "amin" : "";
}

std::optional<Matrix> reduced_matrix(const Tensor& self, const Tensor& dense,
                                     std::string_view reduction) {
  const bool is_known =
      reduction == "sum" || reduction == "mean" || !extreme_named(reduction).empty();
  if (!is_known || self.layout() != at::kSparseCsr || has_sparse_layout(dense) ||
      !can_multiply(self, dense) || self._nnz() == 0 || dense.numel() == 0) {
    return {};
  }
  return Matrix::of(self);
}

/// The product, and for the gradient of an extreme the first entry that gives each of its elements.
std::optional<Pair> reduced_mm(const Tensor& self, const Tensor& dense,
                               const std::string& reduction) {
  auto matrix = reduced_matrix(self, dense, reduction);
  if (!matrix) return {};
  const std::string_view extreme = extreme_named(reduction);
  if (extreme.empty()) {
    if (reduction == "mean") matrix->values = matrix->averaged(matrix->values);
    return Pair{matrix->times(dense), matrix->rows.new_empty({0})};
  }
  const Tensor terms =
      wide_product(dense.index_select(0, matrix->columns), matrix->values.unsqueeze(1));
  const Tensor rows = matrix->rows.unsqueeze(1).expand_as(terms);
  const Tensor result = terms.new_zeros({matrix->height, dense.size(1)})
                            .scatter_reduce_(0, rows, terms, extreme, /*include_self=*/false);
  const int64_t none = terms.size(0);
  const Tensor is_chosen = terms.eq(result.index_select(0, matrix->rows)).logical_or(terms.isnan());
  const Tensor chosen = at::where(is_chosen, at::arange(none, rows.options()).unsqueeze(1), none);
  return Pair{result.to(dense.scalar_type()),
              rows.new_full(result.sizes(), none).scatter_reduce_(0, rows, chosen, "amin")};
}

std::optional<Pair> reduced_mm_backward(const Tensor& self, const Tensor& grad, const Tensor& dense,
                                        const std::string& reduction, const Tensor& chosen,
                                        const c10::List<bool>& wanted) {
  auto matrix = reduced_matrix(self, dense, reduction);
  if (!matrix) return {};
  Pair grads;
  if (extreme_named(reduction).empty()) {
    const auto weighed = [&](const Tensor& x) {
      return reduction == "mean" ? matrix->averaged(x) : x;
    };
    if (wanted[0]) grads[0] = with_values(self, weighed(matrix->sample(grad, dense)));
    if (wanted[1]) {
      matrix->values = weighed(matrix->values);
      grads[1] = matrix->transposed().times(grad);
    }
    return grads;
  }
  const Tensor places = at::arange(matrix->rows.numel(), matrix->rows.options()).unsqueeze(1);
  const Tensor is_chosen = chosen.index_select(0, matrix->rows).eq(places);
  const Tensor spread = at::where(is_chosen, grad.index_select(0, matrix->rows), 0);
  if (wanted[0]) {
    const Tensor factors = at::where(is_chosen, dense.index_select(0, matrix->columns), 0);
    grads[0] = with_values(self, row_products(spread, factors));
  }
  if (wanted[1]) {
    const Tensor terms = at::where(is_chosen, spread.mul(matrix->values.unsqueeze(1)), 0);
    grads[1] = dense.new_zeros(dense.sizes()).index_add_(0, matrix->columns, terms);
  }
  return grads;
}

void register_products(torch::Library& library) {
  library.impl("mm", formula<mm>());
  library.impl("mv", formula<mv>());
  library.impl("addmm", formula<addmm>());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparseXLA, m) { register_products(m); }

TORCH_LIBRARY_IMPL(aten, SparseCsrXLA, m) {
  register_products(m);
  m.impl("sparse_sampled_addmm", formula<sampled_addmm>());
  m.impl("_sparse_mm_reduce_impl", formula<reduced_mm>());
  m.impl("_sparse_mm_reduce_impl_backward", formula<reduced_mm_backward>());
}

}  // namespace lazuli::record::sparse
