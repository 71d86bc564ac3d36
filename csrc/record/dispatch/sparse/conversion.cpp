// Formulas that add, mask and convert sparse tensors.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include "record/base/sparse_parts.h"
#include "record/dispatch/sparse/entries.h"
#include "record/dispatch/sparse/kernels.h"
#include "run/host/aten_call.h"
#include "support/metrics.h"

namespace lazuli::record::sparse {
namespace {

using at::Scalar;
using at::Tensor;

Tensor scaled(const Tensor& values, const Scalar& alpha) {
  return alpha.equal(1) ? values : values.mul(alpha);
}

bool can_add(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  return self.sizes() == other.sizes() && self.dtype() == other.dtype() &&
         self.is_floating_point() && (alpha.isFloatingPoint() || alpha.isIntegral(false));
}

void add_entries(const Tensor& dense, const Entries& entries, const Scalar& alpha) {
  if (entries.coordinates.size() == 1) {
    dense.index_add_(0, entries.coordinates[0], entries.values, alpha);
  } else {
    dense.index_put_(entries.subscript(), scaled(entries.values, alpha), /*accumulate=*/true);
  }
}

/// The sum of two COO tensors, as the entries of both. The CPU's kernel takes two that are
/// coalesced, since their sum must be, and any whose sum would outgrow a dense tensor.
std::optional<SparseParts> joined(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  if (self.layout() != at::kSparse || other.layout() != at::kSparse) return {};
  const SparseParts a = SparseParts::of(self), b = SparseParts::of(other);
  if ((a.is_coalesced && b.is_coalesced) || a.values.dim() != b.values.dim() ||
      a.values.size(0) == 0 || b.values.size(0) == 0 ||
      a.values.size(0) + b.values.size(0) > self.numel()) {
    return {};
  }
  return SparseParts{at::kSparse,
                     a.sizes,
                     {at::cat({a.indices[0], b.indices[0]}, 1)},
                     at::cat({a.values, scaled(b.values, alpha)})};
}

Result add(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  if (!can_add(self, other, alpha)) return {};
  if (has_sparse_layout(self)) {
    const auto sum = joined(self, other, alpha);
    return sum ? Result(sum->assemble()) : Result();
  }
  const auto entries = Entries::of(other);
  if (!entries) return {};
  Tensor sum = self.clone(at::MemoryFormat::Contiguous);
  add_entries(sum, *entries, alpha);
  return sum;
}

Result add_(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  if (!can_add(self, other, alpha)) return {};
  if (const auto sum = joined(self, other, alpha)) {
    sum->assign_to(self);
    return self;
  }
  const auto entries = has_sparse_layout(self) ? std::nullopt : Entries::of(other);
  if (!entries) return {};
  add_entries(self, *entries, alpha);
  return self;
}

template <auto kAdd>
Result subtract(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  return alpha.isBoolean() ? Result() : kAdd(self, other, -alpha);
}

Result to_dense(const Tensor& self, std::optional<at::ScalarType> dtype) {
  const auto entries = dtype ? std::nullopt : Entries::of(self);
  if (!entries) return {};
  Tensor dense = entries->values.new_zeros(self.sizes());
  add_entries(dense, *entries, 1);
  return dense;
}

/// Each entry's position among the elements of the sparse dimensions.
Tensor flat_positions(const std::vector<Tensor>& coordinates, c10::IntArrayRef sizes) {
  Tensor positions = coordinates[0];
  for (size_t d = 1; d < coordinates.size(); ++d)
    positions = coordinates[d].add(positions, sizes[d]);
  return positions;
}

/// The sum of the values that `source` has at each entry of `mask`, which is coalesced.
Tensor sums_at(const Entries& mask, const Entries& source, c10::IntArrayRef sizes) {
  const Tensor wanted = flat_positions(mask.coordinates, sizes).contiguous();
  const Tensor given = flat_positions(source.coordinates, sizes).contiguous();
  const int64_t count = wanted.numel();
  const Tensor places = at::searchsorted(wanted, given).clamp_max(count - 1);
  c10::DimVector shape(source.values.sizes());
  shape[0] = count + 1;  // The last takes those that the mask lacks.
  const Tensor is_wanted = wanted.index_select(0, places).eq(given);
  return source.values.new_zeros(shape)
      .index_add_(0, at::where(is_wanted, places, count), source.values)
      .slice(0, 0, count);
}

Result sparse_mask(const Tensor& self, const Tensor& mask) {
  const auto entries = self.sizes() == mask.sizes() ? Entries::of(mask) : std::nullopt;
  if (!entries || entries->values.numel() == 0) return {};
  if (!has_sparse_layout(self)) return with_values(mask, self.index(entries->subscript()));
  const auto is_coo = [](const Tensor& x) { return x.layout() == at::kSparse; };
  if (!is_coo(self) || !is_coo(mask) || !mask.is_coalesced() || self.is_same(mask) ||
      self.sparse_dim() != mask.sparse_dim()) {
    return {};
  }
  return with_values(mask, sums_at(*entries, *Entries::of(self), self.sizes()));
}

/// Only the indices go to the host. So the step is not cut unless it computes them.
Result coalesce(const Tensor& self) {
  static metrics::Counter& fallbacks = metrics::counter("aten::_coalesce");
  SparseParts parts = SparseParts::of(self);
  if (parts.is_coalesced || parts.indices[0].numel() == 0 || !self.is_floating_point()) return {};
  Tensor indices = parts.indices[0].cpu(), places;
  {
    const run::PlainCpu plain;
    const auto [sorted, order] =
        flat_positions(indices.unbind(), self.sizes()).sort(/*stable=*/true, 0, false);
    const Tensor is_first = sorted.ne(sorted.roll(1));
    is_first[0].fill_(true);
    places = order.scatter(0, order, is_first.cumsum(0).sub_(1));
    indices = indices.index_select(1, order.masked_select(is_first));
  }
  ++fallbacks;
  c10::DimVector shape(parts.values.sizes());
  shape[0] = indices.size(1);
  parts.values =
      parts.values.new_zeros(shape).index_add_(0, places.to(self.device()), parts.values);
  parts.indices = {indices.to(self.device())};
  parts.is_coalesced = true;
  return parts.assemble();
}

Result coo_to_csr(const Tensor& self, std::optional<int64_t> dense_dim) {
  if (dense_dim || self.sparse_dim() != 2) return {};
  const SparseParts coo = SparseParts::of(self.coalesce());
  const Tensor rows = coo.indices[0][0].contiguous();
  const Tensor offsets = at::searchsorted(rows, at::arange(self.size(0) + 1, rows.options()));
  return SparseParts{
      at::kSparseCsr, coo.sizes, {offsets, coo.indices[0][1].contiguous()}, coo.values}
      .assemble();
}

Result compressed_to_coo(const Tensor& self, std::optional<at::Layout> layout,
                         const std::optional<std::vector<int64_t>>& block,
                         std::optional<int64_t> dense_dim) {
  if (layout.value_or(at::kSparse) != at::kSparse || block || dense_dim) return {};
  const auto entries = Entries::of(self);
  if (!entries) return {};
  const bool is_in_order =
      self.layout() == at::kSparseCsr || self.size(0) == 1 || self.size(1) == 1;
  return SparseParts{at::kSparse,
                     c10::DimVector(self.sizes()),
                     {at::stack(entries->coordinates)},
                     entries->values,
                     is_in_order}
      .assemble();
}

void register_for_all_layouts(torch::Library& library) {
  library.impl("add.Tensor", formula<add>());
  library.impl("add_.Tensor", formula<add_>());
  library.impl("_to_dense", formula<to_dense>());
  library.impl("sparse_mask", formula<sparse_mask>());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparseXLA, m) {
  register_for_all_layouts(m);
  m.impl("sub.Tensor", formula<subtract<add>>());
  m.impl("sub_.Tensor", formula<subtract<add_>>());
  m.impl("_coalesce", formula<coalesce>());
  m.impl("_to_sparse_csr", formula<coo_to_csr>());
}

TORCH_LIBRARY_IMPL(aten, SparseCsrXLA, m) {
  register_for_all_layouts(m);
  m.impl("_to_sparse", formula<compressed_to_coo>());
}

}  // namespace lazuli::record::sparse
