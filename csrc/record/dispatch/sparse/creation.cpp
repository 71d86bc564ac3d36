// Making compressed tensors, and moving sparse tensors of any layout.

#include "record/base/sparse_parts.h"
#include "record/dispatch/sparse/kernels.h"

namespace lazuli::record::sparse {
namespace {

using std::optional;

/// All of PyTorch's ways to make a compressed tensor end in one of these ops. Their arguments are
/// the three parts, the sizes, and then the dtype, layout, device and whether to pin the memory.
void make_compressed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 8);
  const auto layout = arguments[5].toOptional<at::Layout>();
  const auto device = arguments[6].toOptional<at::Device>();
  const at::Tensor values = arguments[2].toTensor();
  if (!device || !device->is_xla() || !layout || *layout == at::kStrided || *layout == at::kSparse)
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  TORCH_CHECK(values.is_xla(), "A sparse tensor on ", *device, " cannot have values on ",
              values.device(), ".");
  const at::ScalarType dtype = c10::dtype_or_default(arguments[4].toOptional<at::ScalarType>());
  TORCH_CHECK(values.scalar_type() == dtype, "dtype of values (", values.scalar_type(),
              ") must match dtype of sparse tensor (", dtype, ")");
  const SparseParts parts{*layout,
                          arguments[3].toDimVector(),
                          {arguments[0].toTensor(), arguments[1].toTensor()},
                          values};
  torch::jit::drop(*stack, 8);
  stack->emplace_back(parts.assemble());
}

at::Tensor copy_sparse(const at::Tensor& self, optional<at::ScalarType> dtype,
                       optional<at::Layout> layout, optional<at::Device> device,
                       optional<bool> /*pin_memory*/, bool /*non_blocking*/,
                       optional<at::MemoryFormat> format) {
  TORCH_CHECK(!layout || layout == self.layout(),
              "to(options) doesn't support converting to a different layout");
  TORCH_CHECK(format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve ||
                  self.layout() == at::kSparse,
              "to(options): ", self.layout(), " only supports memory format Preserve");
  const at::Device target = device.value_or(self.device());
  SparseParts parts = SparseParts::of(self);
  const auto copy = [&](const at::Tensor& part, at::ScalarType type) {
    return part.to(target, type, /*non_blocking=*/false, /*copy=*/true);
  };
  for (at::Tensor& index : parts.indices) index = copy(index, index.scalar_type());
  parts.values = copy(parts.values, dtype.value_or(self.scalar_type()));
  return parts.assemble();
}

void register_makers(torch::Library& library) {
  for (const char* name :
       {"_sparse_compressed_tensor_unsafe", "_sparse_csr_tensor_unsafe",
        "_sparse_csc_tensor_unsafe", "_sparse_bsr_tensor_unsafe", "_sparse_bsc_tensor_unsafe"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&make_compressed>());
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) { register_makers(m); }
TORCH_LIBRARY_IMPL(aten, XLA, m) { register_makers(m); }
TORCH_LIBRARY_IMPL(aten, SparseXLA, m) { m.impl("_to_copy", &copy_sparse); }

TORCH_LIBRARY_IMPL(aten, SparseCsrXLA, m) {
  register_makers(m);
  m.impl("_to_copy", &copy_sparse);
}

}  // namespace lazuli::record::sparse
