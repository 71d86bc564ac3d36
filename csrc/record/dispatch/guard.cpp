// The current device, and what `torch.Stream` and `torch.Event` do. All streams of a device feed
// its one trace, so their work is in order, and none has to wait for another.

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <atomic>

#include "record/base/devices.h"
#include "record/base/startup.h"
#include "record/trace/event.h"

namespace lazuli::record {
namespace {

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kXLA> {
  static c10::Device named(int index) { return {c10::kXLA, static_cast<c10::DeviceIndex>(index)}; }
  static const Event& event_at(void* event) { return *static_cast<Event*>(event); }

  c10::Device getDevice() const override { return named(current_device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return named(std::exchange(current_device, index_of(device)));
  }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device = index_of(device);
  }

  /// Autograd starts a thread per device at the first backward pass, even one on the CPU, and then
  /// refuses to work in forked children. So devices are not counted until one is used.
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(started_devices());
  }

  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, named(index_of(device)));
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last_id = 0;
    return c10::Stream(c10::Stream::UNSAFE, named(index_of(device)), ++last_id);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  bool queryStream(const c10::Stream& stream) const override {
    return Event(index_of(stream.device())).query();
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    Event::timed(index_of(stream.device())).synchronize();
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag flag) const override {
    const int device = index_of(stream.device());
    const Event recorded =
        flag == c10::EventFlag::BACKEND_DEFAULT ? Event::timed(device) : Event(device);
    if (*event == nullptr) {
      *event = new Event(recorded);
    } else {
      *static_cast<Event*>(*event) = recorded;
    }
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* event) const override { return event_at(event).query(); }
  void synchronizeEvent(void* event) const override { event_at(event).synchronize(); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*device*/) const override {
    return 1e3 * (event_at(end).time() - event_at(start).time());
  }
};

/// Memory is never reused while recorded work needs it.
void record_stream(at::Tensor& /*self*/, c10::Stream /*stream*/) {}

}  // namespace

C10_REGISTER_GUARD_IMPL(XLA, Guard);

TORCH_LIBRARY_IMPL(aten, XLA, m) { m.impl("record_stream", &record_stream); }

}  // namespace lazuli::record
