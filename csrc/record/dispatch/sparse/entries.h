#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

namespace lazuli::record::sparse {

/// The stored elements of a COO tensor, or of one CSR or CSC matrix, in the order of its values.
struct Entries {
  std::vector<at::Tensor> coordinates;  ///< a vector of int64 for each sparse dimension
  at::Tensor values;

  /// None for a dense tensor, blocks, a batch of matrices, or a tensor with no sparse dimension.
  static std::optional<Entries> of(const at::Tensor& tensor);

  c10::List<std::optional<at::Tensor>> subscript() const;
};

/// A tensor with a copy of the indices of `pattern`, and these values.
at::Tensor with_values(const at::Tensor& pattern, const at::Tensor& values);

}  // namespace lazuli::record::sparse
