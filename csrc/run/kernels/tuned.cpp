#include "run/kernels/tuned.h"

#include <algorithm>
#include <map>

namespace lazuli::run::tuned {

Kernel find(const Call& call) {
  constexpr int64_t kSmall = 2048;  // elements
  static const std::map<std::string_view, Kernel> kKernels{
      {"aten::mm", mm},
      {"aten::bmm", mm},
      {"aten::addmm", addmm},
      {"aten::convolution", convolution},
      {"aten::convolution_backward", convolution_backward},
      {"aten::max_pool2d_with_indices", max_pool2d_with_indices},
      {"aten::native_batch_norm", native_batch_norm},
      {"aten::native_batch_norm_backward", native_batch_norm_backward},
  };
  const auto found = kKernels.find(call.op->name);
  const auto is_large = [](const Layout& layout) { return layout.numel() > kSmall; };
  const auto is_plain = [](const Layout& layout) {
    return layout.dtype == DType::kF32 && !layout.negative && layout.numel() > 0;
  };
  const bool applies = found != kKernels.end() && call.op->overload.empty() &&
                       std::ranges::any_of(call.operands, is_large) &&
                       std::ranges::all_of(call.operands, is_plain);
  return applies ? found->second : nullptr;
}

}  // namespace lazuli::run::tuned
