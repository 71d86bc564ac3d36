#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include <algorithm>
#include <ranges>

namespace lazuli::run {
namespace {

at::Tensor permute_rows(const at::Tensor& x, at::IntArrayRef sources) {
  TORCH_CHECK_VALUE(std::ranges::is_permutation(sources, std::views::iota(int64_t{0}, x.size(0))),
                    "The sources ", sources, " must name each of ", x.size(0), " rows once.");
  std::vector<at::Tensor> rows;
  for (const int64_t source : sources) rows.push_back(x[source]);
  return at::stack(rows).contiguous();
}

}  // namespace

// `self[sources]`, where each device holds one row and is to receive no other than its new one.
TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def("permute_rows(Tensor self, int[] sources) -> Tensor",
        torch::dispatch(c10::DispatchKey::CPU, &permute_rows));
}

}  // namespace lazuli::run
