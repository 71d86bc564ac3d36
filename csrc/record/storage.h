#pragma once

#include <ATen/core/Tensor.h>

#include "run/job.h"

namespace lazuli::record {

inline constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::XLA);

/// What an "xla" storage has in place of memory. The session's lock guards `value`.
struct Cell {
  run::ValuePtr value;  ///< null until the first write
  uint64_t birth = 0;   ///< see `run::Value`
  /// What `data_ptr()` shows. No other storage has had it, and no memory is there.
  uintptr_t address = 0;
};

Cell& cell_of(const c10::Storage& storage);
inline Cell& cell_of(const at::TensorBase& tensor) { return cell_of(tensor.storage()); }

/// Raises if the storage has been shrunk to less than the tensor needs.
void check_in_bounds(const at::TensorBase& tensor);

c10::Allocator* device_allocator();
/// A tensor over `storage`; by default over a new one that has no value yet.
at::Tensor device_tensor(const Layout& layout, c10::Storage storage = {}, int64_t offset = 0);

}  // namespace lazuli::record
