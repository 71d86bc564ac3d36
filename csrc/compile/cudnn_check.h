#pragma once

namespace lazuli::compile {

/// Whether the plugin compiles cuDNN's attention, and the first device then gives the formula's
/// values and gradients. If not, it counts `CudnnAttentionRefused`.
bool check_cudnn_attention();

}  // namespace lazuli::compile
