#include "record/dispatch/sparse/kernels.h"

#include <ATen/ScalarOps.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "record/base/devices.h"
#include "record/base/journal.h"
#include "record/base/sparse_parts.h"
#include "record/dispatch/immediate.h"
#include "record/dispatch/sparse/entries.h"

namespace lazuli::record::sparse {
namespace {

using enum c10::DispatchKey;
using Families = std::set<std::string_view>;

// PyTorch's kernels for these families touch no memory themselves, and serve CUDA too.
// clang-format off
const Families kPortable{
    "_nnz", "clone", "copy", "dense_dim", "empty", "empty_like", "is_pinned", "sparse_dim",
    "resize_as_sparse", "values", "zero",
    "abs", "asin", "asinh", "atan", "atanh", "ceil", "deg2rad", "erf", "erfinv", "expm1", "floor",
    "frac", "isinf", "isnan", "isneginf", "isposinf", "log1p", "neg", "rad2deg", "relu", "round",
    "sgn", "sign", "signbit", "sin", "sinh", "sqrt", "tan", "tanh", "threshold_backward", "trunc"};
const Families kPortableForCoo{
    "_coalesced", "_dimI", "_dimV", "_indices", "_sparse_coo_tensor_with_dims",
    "_sparse_coo_tensor_with_dims_and_tensors", "_values", "cat", "copy_sparse_to_sparse", "div",
    "indices", "is_coalesced", "nan_to_num", "permute", "pow", "sparse_resize",
    "sparse_resize_and_clear", "unsqueeze", "view_as_complex", "view_as_real", "zeros"};
const Families kPortableForCompressed{
    "ccol_indices", "col_indices", "crow_indices", "fill", "resize", "row_indices", "select"};
// clang-format on

template <c10::DispatchKey kKey>
void run_portable(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const OnDevice there(device_of(torch::jit::last(*stack, op.schema().arguments().size())));
  op.callBoxedForDispatchKey(kKey, *stack);
}

template <c10::DispatchKey kCpuKey>
void claim(c10::DispatchKey key, const Families& portable) {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || !op->hasKernelForDispatchKey(kCpuKey) ||
        op->hasKernelForDispatchKey(key)) {
      continue;
    }
    const std::string family = family_of(name.name);
    library->impl(c10::toString(name).c_str(),
                  kPortable.contains(family) || portable.contains(family)
                      ? torch::CppFunction::makeFromBoxedFunction<&run_portable<kCpuKey>>()
                      : torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
  }
}

/// PyTorch's product of a COO tensor with a dense one, or with a number, is portable too.
void multiply_coo(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const bool are_both_sparse =
      has_sparse_layout(arguments[0].toTensor()) && has_sparse_layout(arguments[1].toTensor());
  are_both_sparse ? run_on_cpu(op, stack) : run_portable<SparseCPU>(op, stack);
}

/// A compressed tensor times a number, or a tensor that is one, keeps its indices.
void multiply_compressed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 2);
  const at::Tensor self = arguments[0].toTensor();
  const at::Tensor factor = arguments[1].isTensor()
                                ? arguments[1].toTensor()
                                : at::native::wrapped_scalar_tensor(arguments[1].toScalar());
  if (factor.dim() > 0 || has_sparse_layout(factor)) return run_on_cpu(op, stack);
  const at::Tensor values = SparseParts::of(self).values;
  const bool is_in_place = op.schema().is_mutable();
  if (is_in_place) values.mul_(factor);
  torch::jit::drop(*stack, 2);
  stack->emplace_back(is_in_place ? self : with_values(self, values.mul(factor)));
}

}  // namespace

void claim_ops() {
  claim<SparseCPU>(SparseXLA, kPortableForCoo);
  claim<SparseCsrCPU>(SparseCsrXLA, kPortableForCompressed);
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  journal::note_op();
  run_immediately(*info_of(op), *stack);
}

bool are_together(c10::ArrayRef<c10::IValue> arguments) {
  const c10::Device device(c10::kXLA, static_cast<c10::DeviceIndex>(device_of(arguments)));
  return std::ranges::all_of(arguments, [&](const c10::IValue& argument) {
    return !argument.isTensor() || !argument.toTensor().defined() ||
           argument.toTensor().device() == device;
  });
}

TORCH_LIBRARY_IMPL(_, SparseXLA, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

TORCH_LIBRARY_IMPL(_, SparseCsrXLA, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, SparseXLA, m) {
  for (const char* name : {"mul.Tensor", "mul_.Tensor", "mul.out"})
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<&multiply_coo>());
  m.impl("sum", torch::CppFunction::makeFromBoxedFunction<&run_portable<SparseCPU>>());
}

TORCH_LIBRARY_IMPL(aten, SparseCsrXLA, m) {
  for (const char* name : {"mul.Tensor", "mul_.Tensor", "mul.Scalar", "mul_.Scalar"})
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<&multiply_compressed>());
  m.impl("sum", torch::CppFunction::makeFromBoxedFunction<&run_portable<SparseCsrCPU>>());
}

// These take dense tensors, and the sizes of what they return depend on the data.
TORCH_LIBRARY_IMPL(aten, XLA, m) {
  for (const char* name : {"_to_sparse", "_to_sparse.sparse_dim", "_to_sparse_csr",
                           "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc", "_spdiags"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
  }
}

}  // namespace lazuli::record::sparse
