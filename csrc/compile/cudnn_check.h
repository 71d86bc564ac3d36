#pragma once

namespace lazuli::compile {

/// Whether the plugin compiles cuDNN's attention, and the first device then gives the formula's
/// values and gradients. If not, it counts `CudnnAttentionRefused`. With no device it is
/// taken on trust.
bool check_cudnn_attention();

}  // namespace lazuli::compile
