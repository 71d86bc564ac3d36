// Making compressed tensors, and moving sparse tensors of any layout.

#include <ATen/Context.h>
#include <ATen/ops/_validate_sparse_compressed_tensor_args.h>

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
  if (at::globalContext().checkSparseTensorInvariants().value_or(false)) {
    const SparseParts host = parts.map([](const at::Tensor& part) { return part.cpu(); });
    at::_validate_sparse_compressed_tensor_args(host.indices[0], host.indices[1], host.values,
                                                host.sizes, host.layout);
  }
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

/// `empty_like` and `zeros_like`, whose own kernels go round those ops to make a compressed tensor.
void make_like(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  using enum c10::DispatchKey;
  const auto arguments = torch::jit::last(*stack, 6);
  const at::Tensor self = arguments[0].toTensor();
  const at::Layout layout = arguments[2].toOptional<at::Layout>().value_or(self.layout());
  const at::Device device = arguments[3].toOptional<at::Device>().value_or(self.device());
  const bool is_zeros = op.schema().name() == "aten::zeros_like";
  if (layout == at::kStrided || layout == at::kSparse || !device.is_xla())
    return op.callBoxedForDispatchKey(is_zeros ? CompositeExplicitAutograd : SparseCsrCPU, *stack);
  if (layout != self.layout()) {
    run_on_cpu(op, stack);
    stack->back() = stack->back().toTensor().to(device);
    return;
  }
  at::Tensor result =
      copy_sparse(self, arguments[1].toOptional<at::ScalarType>(), {}, device, {}, false, {});
  torch::jit::drop(*stack, 6);
  stack->emplace_back(is_zeros ? result.zero_() : result);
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
  for (const char* name : {"empty_like", "zeros_like"})
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<&make_like>());
}

}  // namespace lazuli::record::sparse
