#include "record/base/sparse_parts.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

#include "record/base/devices.h"

namespace lazuli::record {
namespace {

/// PyTorch's constructor of CSR, CSC, BSR and BSC tensors has a fixed list of devices, and the rest
/// of its class has none. So this one is born on the CPU, and moves at once.
class CompressedImpl final : public at::SparseCsrTensorImpl {
 public:
  CompressedImpl(c10::Device device, at::Layout layout, caffe2::TypeMeta dtype)
      : SparseCsrTensorImpl(c10::DispatchKeySet(c10::DispatchKey::SparseCsrCPU), c10::kCPU, layout,
                            dtype) {
    _change_backend_component_keys(device);
    device_opt_ = device;
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool allows_changes) const override {
    auto copy = c10::make_intrusive<CompressedImpl>(device(), layout_, dtype());
    copy->become(*this, version, allows_changes);
    return copy;
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool allows_changes) const override {
    return shallow_copy_and_detach(version, allows_changes);
  }

  void shallow_copy_from(const c10::intrusive_ptr<TensorImpl>& other) override {
    become(static_cast<const SparseCsrTensorImpl&>(*other), version_counter(),
           allow_tensor_metadata_change());
  }

 private:
  void become(const SparseCsrTensorImpl& other, const c10::VariableVersion& version,
              bool allows_changes) {
    TensorImpl::copy_tensor_metadata(&other, this, version, allows_changes);
    layout_ = other.layout_;
    set_member_tensors(other.crow_indices_, other.col_indices_, other.values_, other.sizes());
  }
};

at::SparseTensorImpl& coo_impl(const at::Tensor& tensor) {
  return static_cast<at::SparseTensorImpl&>(*tensor.unsafeGetTensorImpl());
}

at::SparseCsrTensorImpl& compressed_impl(const at::Tensor& tensor) {
  return static_cast<at::SparseCsrTensorImpl&>(*tensor.unsafeGetTensorImpl());
}

at::Tensor blank_sparse(at::Layout layout, const at::Tensor& values) {
  using at::detail::make_tensor;
  using enum c10::DispatchKey;
  if (layout == at::kSparse) {
    const OnDevice there(index_of(values.device()));
    return make_tensor<at::SparseTensorImpl>(
        c10::DispatchKeySet(values.is_xla() ? SparseXLA : SparseCPU), values.dtype());
  }
  if (values.is_xla()) return make_tensor<CompressedImpl>(values.device(), layout, values.dtype());
  return make_tensor<at::SparseCsrTensorImpl>(c10::DispatchKeySet(SparseCsrCPU), c10::kCPU, layout,
                                              values.dtype());
}

}  // namespace

SparseParts SparseParts::of(const at::Tensor& sparse) {
  const c10::DimVector sizes(sparse.sizes());
  if (sparse.layout() == at::kSparse) {
    const at::SparseTensorImpl& impl = coo_impl(sparse);
    return {at::kSparse, sizes, {impl.indices()}, impl.values(), impl.coalesced()};
  }
  const at::SparseCsrTensorImpl& impl = compressed_impl(sparse);
  return {sparse.layout(), sizes, {impl.compressed_indices(), impl.plain_indices()}, impl.values()};
}

at::Tensor SparseParts::assemble() const {
  at::Tensor sparse = blank_sparse(layout, values);
  assign_to(sparse);
  return sparse;
}

void SparseParts::assign_to(const at::Tensor& sparse) const {
  // The members of a sparse tensor are unknown to autograd.
  const SparseParts own = map([](const at::Tensor& part) { return part.tensor_data(); });
  if (layout != at::kSparse) {
    compressed_impl(sparse).set_layout(layout);
    compressed_impl(sparse).set_member_tensors(own.indices[0], own.indices[1], own.values,
                                               c10::IntArrayRef(sizes));
    return;
  }
  at::SparseTensorImpl& impl = coo_impl(sparse);
  impl.raw_resize_(indices[0].size(0), values.dim() - 1, sizes);
  impl.set_indices_and_values_unsafe(own.indices[0], own.values);
  impl.set_coalesced(is_coalesced);
}

}  // namespace lazuli::record
