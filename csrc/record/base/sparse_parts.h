#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace lazuli::record {

inline bool has_sparse_layout(const at::Tensor& tensor) {
  return tensor.key_set().has_any(
      c10::DispatchKeySet({c10::DispatchKey::Sparse, c10::DispatchKey::SparseCsr}));
}

/// What a sparse tensor of any layout consists of, on the device or on the CPU.
struct SparseParts {
  at::Layout layout;
  c10::DimVector sizes;
  /// One tensor for COO. For the other layouts, the compressed indices and then the plain ones.
  std::vector<at::Tensor> indices;
  at::Tensor values;
  bool is_coalesced = false;  ///< of COO

  /// These are the tensor's own members, and no copies.
  static SparseParts of(const at::Tensor& sparse);

  /// The same, with `function` applied to each of the dense tensors.
  template <class Function>
  SparseParts map(const Function& function) const {
    SparseParts result = *this;
    for (at::Tensor& index : result.indices) index = function(index);
    result.values = function(values);
    return result;
  }

  /// A sparse tensor that shares these parts' storages, on their device.
  at::Tensor assemble() const;
  /// Makes them those of a tensor that has their layout, dtype and device.
  void assign_to(const at::Tensor& sparse) const;
};

}  // namespace lazuli::record
