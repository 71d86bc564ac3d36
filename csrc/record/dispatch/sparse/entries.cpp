#include "record/dispatch/sparse/entries.h"

#include "record/base/sparse_parts.h"

namespace lazuli::record::sparse {
namespace {

/// The row of each of the `count` entries of a CSR matrix: how many rows end before it.
at::Tensor decompress(const at::Tensor& offsets, int64_t count) {
  const at::Tensor ends = offsets.slice(0, 1).to(at::kLong);
  const at::Tensor marks = ends.new_zeros({count + 1});
  marks.index_add_(0, ends, ends.new_ones(ends.sizes()));
  return marks.slice(0, 0, count).cumsum(0);
}

}  // namespace

std::optional<Entries> Entries::of(const at::Tensor& tensor) {
  if (!has_sparse_layout(tensor)) return {};
  const SparseParts parts = SparseParts::of(tensor);
  if (parts.layout == at::kSparse) {
    if (parts.indices[0].size(0) == 0) return {};
    return Entries{parts.indices[0].unbind(), parts.values};
  }
  const bool is_by_rows = parts.layout == at::kSparseCsr;
  if (!(is_by_rows || parts.layout == at::kSparseCsc) || parts.indices[0].dim() != 1) return {};
  const at::Tensor major = decompress(parts.indices[0], parts.values.size(0));
  const at::Tensor minor = parts.indices[1].to(at::kLong);
  return Entries{is_by_rows ? std::vector{major, minor} : std::vector{minor, major}, parts.values};
}

c10::List<std::optional<at::Tensor>> Entries::subscript() const {
  c10::List<std::optional<at::Tensor>> list;
  for (const at::Tensor& coordinate : coordinates) list.push_back(coordinate);
  return list;
}

at::Tensor with_values(const at::Tensor& pattern, const at::Tensor& values) {
  SparseParts parts = SparseParts::of(pattern);
  for (at::Tensor& index : parts.indices) index = index.clone();
  parts.values = values;
  return parts.assemble();
}

}  // namespace lazuli::record::sparse
