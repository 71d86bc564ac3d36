#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace lazuli::run {

// A copy that XLA cannot see through, so that it does not merge what is computed from it with the
// same work on the original.
TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def("opaque_copy(Tensor self) -> Tensor",
        torch::dispatch(c10::DispatchKey::CPU, [](const at::Tensor& x) { return x.clone(); }));
}

}  // namespace lazuli::run
