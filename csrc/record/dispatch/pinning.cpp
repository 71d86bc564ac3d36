// `pin_memory` where PyTorch has no accelerator to pin for, and would raise. A copy to or from the
// device has always finished with the host's tensor when it returns, so nothing has to be locked:
// pinned memory is ordinary memory, known by its allocator.

#include <ATen/Context.h>
#include <ATen/ops/_pin_memory_native.h>
#include <ATen/ops/empty_native.h>
#include <ATen/ops/empty_strided_native.h>
#include <ATen/ops/is_pinned_native.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include "run/host/aten_call.h"

namespace lazuli::record {
namespace {

struct PinnedAllocator final : c10::Allocator {
  static PinnedAllocator* get() {
    static auto* allocator = new PinnedAllocator;
    return allocator;
  }
  c10::DataPtr allocate(size_t bytes) override { return c10::GetCPUAllocator()->allocate(bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

bool torch_can_pin() {
  const std::optional<c10::DeviceType> accelerator = at::getAccelerator();
  return accelerator && (accelerator != at::kCUDA || at::hasCUDA());
}

at::Tensor as_pinned(at::Tensor tensor) {
  tensor.storage().unsafeGetStorageImpl()->set_allocator(PinnedAllocator::get());
  return tensor;
}

at::Tensor empty_on_host(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout> layout, std::optional<at::Device> device,
                         std::optional<bool> pin, std::optional<at::MemoryFormat> format) {
  if (!pin.value_or(false) || torch_can_pin())
    return at::native::empty_cpu(sizes, dtype, layout, device, pin, format);
  return as_pinned(at::native::empty_cpu(sizes, dtype, layout, device, false, format));
}

at::Tensor empty_strided_on_host(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                                 std::optional<at::ScalarType> dtype,
                                 std::optional<at::Layout> layout, std::optional<at::Device> device,
                                 std::optional<bool> pin) {
  if (!pin.value_or(false) || torch_can_pin())
    return at::native::empty_strided_cpu(sizes, strides, dtype, layout, device, pin);
  return as_pinned(at::native::empty_strided_cpu(sizes, strides, dtype, layout, device, false));
}

at::Tensor pinned_copy(const at::Tensor& self, std::optional<at::Device> device) {
  if (torch_can_pin() && !(device && device->is_xla()))
    return at::native::_pin_memory(self, device);
  return as_pinned(self.clone());
}

bool is_pinned(const at::Tensor& self, std::optional<at::Device> device) {
  return self.storage().allocator() == PinnedAllocator::get() ||
         at::native::is_pinned(self, device);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, m) {
  const run::Silence about_overriding;
  m.impl("empty.memory_format", &empty_on_host);
  m.impl("empty_strided", &empty_strided_on_host);
  m.impl("_pin_memory", &pinned_copy);
  m.impl("is_pinned", &is_pinned);
}

}  // namespace lazuli::record
