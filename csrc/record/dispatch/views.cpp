// The ops that make or change only metadata. ATen's generic versions do nearly all of it.

#include "record/dispatch/views.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/new_empty_strided_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include "record/base/journal.h"
#include "record/trace/session.h"
#include "record/trace/sharding.h"
#include "run/host/aten_call.h"

namespace lazuli::record {
namespace {

using std::optional;

at::ScalarType checked_dtype(optional<at::ScalarType> dtype, optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return c10::dtype_or_default(dtype);
}

at::Tensor empty(c10::IntArrayRef sizes, optional<at::ScalarType> dtype,
                 optional<at::Layout> /*layout*/, optional<at::Device> device,
                 optional<bool> pin_memory, optional<at::MemoryFormat> format) {
  const OnDevice there(index_of(device));
  return at::detail::empty_generic(sizes, device_allocator(), kDeviceKeys,
                                   checked_dtype(dtype, pin_memory), format);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         optional<at::ScalarType> dtype, optional<at::Layout> /*layout*/,
                         optional<at::Device> device, optional<bool> pin_memory) {
  const OnDevice there(index_of(device));
  return at::detail::empty_strided_generic(sizes, strides, device_allocator(), kDeviceKeys,
                                           checked_dtype(dtype, pin_memory));
}

at::Tensor as_strided(const at::Tensor& self, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                      optional<int64_t> offset) {
  at::Tensor view = at::native::as_strided_tensorimpl(self, sizes, strides, offset);
  if (journal::wants_lines() && view.dim() == self.dim() && view.numel() < self.numel()) {
    journal::note_slice(self.sizes().vec(), run::layout_of(view));
  }
  return view;
}

/// ATen's version forgets the order of a tensor with gaps, on a device it takes to have no strides.
at::Tensor empty_like(const at::Tensor& self, optional<at::ScalarType> dtype,
                      optional<at::Layout> layout, optional<at::Device> device,
                      optional<bool> pin_memory, optional<at::MemoryFormat> format) {
  const bool preserves = format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve;
  if (!preserves || self.is_non_overlapping_and_dense()) {
    at::Tensor result = at::native::empty_like(self, dtype, layout, device, pin_memory, format);
    pass_on_mark(self, result);
    return result;
  }
  at::Tensor dense = at::detail::empty_strided_meta(
      self.sizes(), at::infer_dense_strides(self.sizes(), self.strides()), self.scalar_type());
  return at::native::empty_like(dense, dtype, layout, device.value_or(self.device()), pin_memory,
                                format);
}

at::Tensor zeros(c10::IntArrayRef sizes, optional<at::ScalarType> dtype,
                 optional<at::Layout> layout, optional<at::Device> device,
                 optional<bool> pin_memory) {
  return empty(sizes, dtype, layout, device, pin_memory, std::nullopt).zero_();
}

/// Makes room for a view, keeping what the storage holds.
void grow(const c10::Storage& storage, c10::IntArrayRef sizes, c10::IntArrayRef strides,
          size_t item_size, int64_t offset) {
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, item_size, offset);
  if (bytes > storage.nbytes()) resize_storage(storage, bytes);
}

const at::Tensor& resize_(const at::Tensor& self, c10::IntArrayRef sizes,
                          optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
  at::detail::check_size_nonnegative(sizes);
  if (self.sizes() != sizes) resize(self, sizes, c10::contiguous_strides(sizes));
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the signature is ATen's.
}

at::Tensor& set_view(at::Tensor& self, at::Storage storage, int64_t offset, c10::IntArrayRef sizes,
                     c10::IntArrayRef given_strides) {
  TORCH_CHECK(storage.device() == self.device(),
              "Attempted to set the storage of a tensor on device \"", self.device(),
              "\" to a storage on different device \"", storage.device(), "\".");
  TORCH_CHECK(offset >= 0, "Tensor: invalid storage offset ", offset);
  at::detail::check_size_nonnegative(sizes);
  const c10::DimVector strides =
      given_strides.empty() ? c10::contiguous_strides(sizes) : c10::DimVector(given_strides);
  // As in eager, only a change of shape can make the storage grow.
  if (self.sizes() == sizes && self.strides() == c10::IntArrayRef(strides)) {
    check_in_bounds(device_tensor(run::layout_of(self), storage, offset));
  }
  grow(storage, sizes, strides, self.itemsize(), offset);
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return self;
}

at::Tensor& set_storage(at::Tensor& self, at::Storage storage) {
  const auto count = static_cast<int64_t>(storage.nbytes() / self.itemsize());
  return set_view(self, std::move(storage), 0, {count}, {});
}

at::Tensor& set_empty(at::Tensor& self) {
  return set_storage(self, new_storage(0, self.get_device()));
}

/// Lets `Module.to` assign `.data` between the CPU and the device, as it does for CUDA. Parameters
/// then stay the objects they were, so ties and optimizers survive the move.
bool is_shallow_copy_compatible(const at::Tensor& self, const at::Tensor& from) {
  const auto is_dense = [](const at::Tensor& tensor) {
    return (tensor.is_xla() || tensor.is_cpu()) && tensor.layout() == at::kStrided &&
           !tensor.is_quantized() && !tensor.is_nested() &&
           !tensor.unsafeGetTensorImpl()->is_python_dispatch();
  };
  // A compressed sparse tensor is of another class on the device.
  if (self.layout() != at::kStrided && self.is_xla() != from.is_xla()) return false;
  return (is_dense(self) && is_dense(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const auto as_bytes = [](size_t count) {
    return Layout{DType::kU8, 1, {static_cast<int64_t>(count)}, {1}};
  };
  const at::Tensor resized = device_tensor(as_bytes(bytes), storage.device().index());
  Session& session = Session::of(storage);
  if (session.locked([&](Trace&) { return cell_of(storage).value != nullptr; })) {
    const Layout kept = as_bytes(std::min(bytes, storage.nbytes()));
    device_tensor(kept, resized.storage()).copy_(device_tensor(kept, storage));
  }
  session.locked([&](Trace&) {
    resized.storage().set_data_ptr_noswap(
        storage.set_data_ptr(std::move(resized.storage().mutable_data_ptr())));
    storage.set_nbytes(bytes);
  });
}

void resize(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  if (tensor.sizes() == sizes && tensor.strides() == strides) return;
  grow(tensor.storage(), sizes, strides, tensor.itemsize(), tensor.storage_offset());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

TORCH_LIBRARY_IMPL(aten, XLA, m) {
  m.impl("empty.memory_format", &empty);
  m.impl("empty_strided", &empty_strided);
  m.impl("empty_like", &empty_like);
  m.impl("new_empty_strided", &at::native::new_empty_strided_symint);
  m.impl("_efficientzerotensor", &zeros);
  m.impl("resize_", &resize_);
  m.impl("set_", &set_empty);
  m.impl("set_.source_Storage", &set_storage);
  m.impl("set_.source_Storage_storage_offset", &set_view);
  m.impl("set_.source_Tensor", &at::native::set_tensor_);
  m.impl("is_set_to", &at::native::is_set_to);
  m.impl("as_strided", &as_strided);
  m.impl("as_strided_", &at::native::as_strided__symint);
  m.impl("view", &at::native::view);
  m.impl("_reshape_alias", &at::native::_reshape_alias);
  m.impl("unfold", &at::native::unfold);
  m.impl("view_as_real", &at::native::view_as_real);
  m.impl("view_as_complex", &at::native::view_as_complex);
  m.impl("_has_compatible_shallow_copy_type", &is_shallow_copy_compatible);
}

TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) {
  m.impl("_has_compatible_shallow_copy_type", &is_shallow_copy_compatible);
}

}  // namespace lazuli::record
