#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "record/base/devices.h"
#include "record/base/startup.h"

namespace lazuli::record {
namespace {

/// A device has one stream, on which all is in order, so events have nothing to do.
struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kXLA> {
  static c10::Device named(int index) { return {c10::kXLA, static_cast<c10::DeviceIndex>(index)}; }

  c10::Device getDevice() const override { return named(current_device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return named(std::exchange(current_device, index_of(device)));
  }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device = index_of(device);
  }

  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, named(index_of(device)));
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }

  /// Autograd starts a thread per device at the first backward pass, even one on the CPU, and then
  /// refuses to work in forked children. So devices are not counted until one is used.
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(started_devices());
  }

  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
};

}  // namespace

C10_REGISTER_GUARD_IMPL(XLA, Guard);

}  // namespace lazuli::record
