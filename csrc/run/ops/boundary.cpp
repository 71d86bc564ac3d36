#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace lazuli::run {

// A copy that marks an input or an output of a composite. `instance` tells composites of one name
// apart. It is a number, so that a step stays the same graph when it changes.
TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def("boundary(Tensor self, str mark, float instance) -> Tensor",
        torch::dispatch(c10::DispatchKey::CPU, [](const at::Tensor& x, std::string_view /*mark*/,
                                                  double /*instance*/) { return x.clone(); }));
}

}  // namespace lazuli::run
