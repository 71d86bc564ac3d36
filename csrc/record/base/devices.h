#pragma once

#include <ATen/core/ivalue.h>

namespace lazuli::record {

/// The index that plain "xla" means on this thread.
inline thread_local int current_device = 0;

/// How many devices the plugin has. Asking starts the plugin. Under SPMD, new tensors can only be
/// on the first device.
int device_count();
/// Raises unless a new tensor can be on this device.
void check_device(int index);

/// Sets another index for xla:0, which holds in a process that has no other device. A replica's is
/// its local rank.
void set_device_alias(int index);
/// The device that an index stands for. No index means the current device.
int64_t resolve_index(std::optional<int64_t> index);

/// The same for a device. Plain "xla" has no index.
inline int index_of(std::optional<c10::Device> device) {
  if (!device || !device->has_index()) return current_device;
  return static_cast<int>(resolve_index(device->index()));
}
/// Where an op runs: on the device of its first tensor there, or else on the one that it names.
int device_of(c10::ArrayRef<c10::IValue> arguments);

/// Makes a device the current one while it lives.
class OnDevice {
 public:
  explicit OnDevice(int index) : previous_(std::exchange(current_device, index)) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { current_device = previous_; }

 private:
  int previous_;
};

}  // namespace lazuli::record
