// The sparse gradients of embeddings, with one entry for each index whatever the data.

#include <ATen/ops/embedding_sparse_backward_native.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "record/dispatch/recorder.h"

namespace lazuli::record::sparse {
namespace {

/// PyTorch drops the entries of the padding index. Here they become zeros in a row that another
/// index names, which gives the same tensor once it is coalesced.
at::Tensor embedding_backward(const at::Tensor& grad, const at::Tensor& indices, int64_t rows,
                              int64_t padding, bool scales_by_frequency) {
  if (padding == -1 || indices.numel() == 0)
    return at::native::embedding_sparse_backward(grad, indices, rows, -1, scales_by_frequency);
  const at::Tensor is_kept = indices.ne(padding);
  const at::Tensor first_kept = is_kept.flatten().to(at::kFloat).argmax(0, /*keepdim=*/true);
  const at::Tensor stand_in = indices.flatten().index_select(0, first_kept).squeeze(0);
  return at::native::embedding_sparse_backward(at::where(is_kept.unsqueeze(-1), grad, 0),
                                               at::where(is_kept, indices, stand_in), rows, -1,
                                               scales_by_frequency);
}

/// For a sparse gradient, the CPU's kernel is dense ops that end in the function above.
void bag_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (!arguments[*op.schema().argumentIndexWithName("sparse")].toBool()) return record(op, stack);
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) {
  m.impl("embedding_sparse_backward", &embedding_backward);
}

TORCH_LIBRARY_IMPL(aten, XLA, m) {
  m.impl("embedding_sparse_backward", &embedding_backward);
  m.impl("_embedding_bag_backward", torch::CppFunction::makeFromBoxedFunction<&bag_backward>());
}

}  // namespace lazuli::record::sparse
