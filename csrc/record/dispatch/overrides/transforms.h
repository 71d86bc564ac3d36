#pragma once

#include <ATen/TensorSubclassLikeUtils.h>

namespace lazuli::record {

/// Whether one of `torch.func`'s transforms, or forward mode, has to see each op on it.
inline bool is_transformed(const at::Tensor& x) {
  return at::isTensorSubclassLike(x) || x._fw_grad(/*level=*/0).defined();
}

}  // namespace lazuli::record
