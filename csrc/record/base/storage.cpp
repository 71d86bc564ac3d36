#include "record/base/storage.h"

#include <atomic>

#include "record/base/startup.h"
#include "run/host/memory.h"

namespace lazuli::record {
namespace {

void delete_cell(void* cell) { delete static_cast<Cell*>(cell); }

class CellAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    start();
    check_device(current_device);
    run::check_can_allocate(static_cast<int64_t>(bytes));
    const uintptr_t address = next_address_.fetch_add((bytes / 64 + 1) * 64);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced.
    return {reinterpret_cast<void*>(address), new Cell{.address = address}, &delete_cell,
            c10::Device(c10::kXLA, static_cast<c10::DeviceIndex>(current_device))};
  }

  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "An \"xla\" storage cannot be copied through its pointer.");
  }

 private:
  /// Beyond any address that can be mapped.
  std::atomic<uintptr_t> next_address_ = uintptr_t{0xf} << 52;
};

const bool kRegistered = (c10::SetAllocator(c10::kXLA, device_allocator()), true);

}  // namespace

c10::Allocator* device_allocator() {
  static auto* allocator = new CellAllocator;
  return allocator;
}

Cell& cell_of(const c10::Storage& storage) {
  auto* cell = storage.data_ptr().cast_context<Cell>(&delete_cell);
  TORCH_CHECK(cell != nullptr, "This tensor's storage was not allocated by device \"xla\".");
  return *cell;
}

void check_in_bounds(const at::TensorBase& tensor) {
  if (tensor.numel() == 0) return;
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t last = tensor.storage_offset();
  for (size_t d = 0; d < sizes.size(); ++d) last += (sizes[d] - 1) * strides[d];
  TORCH_CHECK((last + 1) * tensor.itemsize() <= tensor.storage().nbytes(), "A tensor of shape ",
              tensor.sizes(), " does not fit its storage of ", tensor.storage().nbytes(),
              " bytes.");
}

c10::Storage new_storage(size_t bytes, int device) {
  const OnDevice there(device);
  return {c10::Storage::use_byte_size_t{}, static_cast<int64_t>(bytes), device_allocator(),
          /*resizable=*/true};
}

at::Tensor device_tensor(const Layout& layout, c10::Storage storage, int64_t offset) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), kDeviceKeys,
      c10::scalarTypeToTypeMeta(static_cast<at::ScalarType>(layout.dtype)));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, offset);
  if (layout.conjugate) tensor._set_conj(true);
  if (layout.negative) tensor._set_neg(true);
  return tensor;
}

}  // namespace lazuli::record
