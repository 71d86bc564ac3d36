#pragma once

#include "kernels/simd/epilogue.h"
#include "kernels/simd/site.h"

/// Ways to compute a convolution y = w * x, and its gradients. Images are dense
/// with their channels innermost, and weights are contiguous.
namespace lazuli::kernels::LAZULI_ISA {

/// The outermost dimension of a volume. An image is a volume of one slice.
struct Slices {
  int64_t in = 1, out = 1, window = 1, stride = 1, padding = 0, dilation = 1;

  bool operator==(const Slices&) const = default;
};

struct Geometry {
  int64_t batch, groups;
  int64_t channels, filters;  ///< of x and of y, per group
  Pair in, out, window, stride, padding, dilation;
  Slices slices;
  bool has_panels = false;  ///< For `forward`: the weights lie in panels of `kTileColumns` filters.

  int64_t all_channels() const { return groups * channels; }
  int64_t all_filters() const { return groups * filters; }
  int64_t taps() const { return slices.window * window[0] * window[1]; }
  int64_t out_pixels() const { return batch * slices.out * out[0] * out[1]; }
  int64_t multiply_adds() const { return out_pixels() * all_filters() * channels * taps(); }
};

/// Each function overwrites its last argument.
struct Algorithm {
  const char* name;
  void (*forward)(const Geometry&, const float* x, const float* w, const Epilogue&, float* y);
  void (*input_gradient)(const Geometry&, const float* y, const float* w, float* x);
  void (*weight_gradient)(const Geometry&, const float* x, const float* y, float* w);
};

/// For any geometry. The others take only images.
extern const Algorithm kPatches;
/// For one channel and one filter per group.
extern const Algorithm kDepthwise;
/// For a 3 x 3 window with no stride, no dilation, and a padding of at most 2.
extern const Algorithm kWinograd;

}  // namespace lazuli::kernels::LAZULI_ISA
