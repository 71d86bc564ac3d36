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

/// Another index for xla:0, in a process that has no other device. A replica's is its local rank.
int device_alias();
void set_device_alias(int index);

/// The index of a device. Plain "xla" has none, and means the current device.
inline int index_of(std::optional<c10::Device> device) {
  if (!device || !device->has_index()) return current_device;
  return device->index() == 0 || device->index() == device_alias() ? 0 : device->index();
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
