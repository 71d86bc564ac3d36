#include "pjrt/buffer.h"

#include <numeric>

#include "pjrt/api.h"
#include "pjrt/error.h"
#include "support/metrics.h"

namespace lazuli::pjrt {
namespace {

struct Transfer {
  const PJRT_Api* api;
  std::shared_ptr<const void> data;
};

/// A transfer's error is also its buffer's, and is raised where that is used.
void end_transfer(PJRT_Error* error, void* state) {
  const std::unique_ptr<Transfer> transfer(static_cast<Transfer*>(state));
  discard(transfer->api, error);
}

}  // namespace

int64_t count_use(Device& device, int64_t bytes) {
  const int64_t used = device.used += bytes;
  if (used > device.peak) device.peak = used;
  return used;
}

Buffer::Buffer(Device& device, PJRT_Buffer* handle) : device_(&device), handle_(handle) {
  try {
    bytes_ =
        static_cast<int64_t>(PJRT_CALL(device.api, Buffer_OnDeviceSizeInBytes, .buffer = handle)
                                 .on_device_size_in_bytes);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it holds an error, and no memory.
  }
  count_use(device, bytes_);
}

Buffer::Buffer(Buffer&& other) noexcept
    : device_(other.device_),
      handle_(std::exchange(other.handle_, nullptr)),
      bytes_(std::exchange(other.bytes_, 0)) {}

Buffer::~Buffer() {
  device_->used -= bytes_;
  if (handle_ != nullptr) Destroy{device_->api}(handle_);
}

Buffer Buffer::upload(Device& device, const Type& type, std::shared_ptr<const void> data,
                      bool borrows) {
  static metrics::Counter& sent = metrics::counter("BytesToDevice");
  const PJRT_Api* api = device.api;
  const auto made = PJRT_CALL(
      api, Client_BufferFromHostBuffer, .client = device.client, .data = data.get(),
      .type = buffer_type(type.dtype), .dims = type.shape.data(), .num_dims = type.shape.size(),
      .host_buffer_semantics = borrows ? PJRT_HostBufferSemantics_kImmutableZeroCopy
                                       : PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
      .device = device.handle);
  Buffer buffer(device, made.buffer);
  const Owned<PJRT_Event> done = own(api, made.done_with_host_buffer);
  PJRT_CALL(api, Event_OnReady, .event = done.get(), .callback = &end_transfer,
            .user_arg = new Transfer{api, std::move(data)});
  if (!borrows) sent += type.bytes();
  return buffer;
}

void Buffer::download(void* data) const {
  Completion done;
  download(data, done);
  done.wait();
}

void Buffer::download(void* data, Completion& done) const {
  static metrics::Counter& received = metrics::counter("BytesFromDevice");
  const Type own_type = type();
  if (own_type.bytes() == 0) return;
  // The device may keep the dimensions in another order.
  Shape minor_to_major(own_type.shape.size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout row_major{
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = minor_to_major.data(),
                .minor_to_major_size = minor_to_major.size()},
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  done.add(device_->api,
           PJRT_CALL(device_->api, Buffer_ToHostBuffer, .src = handle_, .host_layout = &row_major,
                     .dst = data, .dst_size = static_cast<size_t>(own_type.bytes()))
               .event);
  received += own_type.bytes();
}

Buffer Buffer::copy_to(Device& other) const {
  return {other,
          PJRT_CALL(other.api, Buffer_CopyToDevice, .buffer = handle_, .dst_device = other.handle)
              .dst_buffer};
}

Type Buffer::type() const {
  const auto sizes = PJRT_CALL(device_->api, Buffer_Dimensions, .buffer = handle_);
  return {dtype_of(PJRT_CALL(device_->api, Buffer_ElementType, .buffer = handle_).type),
          Shape(sizes.dims, sizes.dims + sizes.num_dims)};
}

void Buffer::forget_if_spent() const {
  if (is_spent()) device_->used -= std::exchange(bytes_, 0);
}

bool Buffer::is_spent() const {
  return PJRT_CALL(device_->api, Buffer_IsDeleted, .buffer = handle_).is_deleted;
}

}  // namespace lazuli::pjrt
