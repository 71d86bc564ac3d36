#pragma once

#include <ATen/core/Tensor.h>

#include "record/base/devices.h"
#include "run/host/job.h"

namespace lazuli::record {

inline constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::XLA);

/// What an "xla" storage has in place of memory. Its session's lock guards it.
struct Cell {
  run::ValuePtr value;  ///< null until the first write
  uint64_t birth = 0;   ///< see `run::Value`
  /// What `data_ptr()` shows. No other storage has had it, and no memory is there.
  uintptr_t address = 0;
  FormPtr mark;  ///< how each of its values is to be sharded
};

Cell& cell_of(const c10::Storage& storage);
inline Cell& cell_of(const at::TensorBase& tensor) { return cell_of(tensor.storage()); }

/// Raises if the storage has been shrunk to less than the tensor needs.
void check_in_bounds(const at::TensorBase& tensor);

/// Whether a tensor has each byte of its storage once.
inline bool is_whole(const at::TensorBase& tensor) {
  return tensor.nbytes() == tensor.storage().nbytes() && tensor.is_non_overlapping_and_dense();
}

/// The allocator of "xla" storages. It gives a cell on the current device, and no memory.
c10::Allocator* device_allocator();
/// A new tensor, whose cell has no value yet.
c10::Storage new_storage(size_t bytes, int device);
at::Tensor device_tensor(const Layout& layout, c10::Storage storage, int64_t offset = 0);
inline at::Tensor device_tensor(const Layout& layout, int device = current_device) {
  return device_tensor(layout, new_storage(layout.bytes(), device));
}

}  // namespace lazuli::record
