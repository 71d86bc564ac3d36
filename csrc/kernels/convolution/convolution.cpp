// Brings a call's tensors into the layouts that the algorithms take, and chooses among them.

#include "kernels/convolution/convolution.h"

#include <optional>

#include "kernels/product/gemm.h"
#include "kernels/simd/columns.h"
#include "kernels/simd/copy.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// A tensor in the layout that the algorithms take: itself if it lies that way, else a copy.
class Staged {
 public:
  Staged(const Slot& slot, const Arguments& in, bool is_image) : slot_(slot), own_(slot(in)) {
    if (is_image ? slot.is_channels_last() : slot.is_contiguous()) return;
    copy_ = Scratch(slot.numel());
    strides_ = (is_image ? slot.channels_last() : slot.contiguous()).strides;
  }

  float* data() const { return copy_.get() != nullptr ? copy_.get() : own_; }
  const float* read() const {
    if (data() != own_) copy_tensor(slot_.sizes, own_, slot_.strides, data(), strides_);
    return data();
  }
  void write_back() const {
    if (data() != own_) copy_tensor(slot_.sizes, data(), strides_, own_, slot_.strides);
  }

 private:
  const Slot& slot_;
  float* own_;
  Scratch copy_;
  Shape strides_;
};

Staged image(const Slot& slot, const Arguments& in) { return {slot, in, true}; }
Staged weights(const Slot& slot, const Arguments& in) { return {slot, in, false}; }

/// A transposed convolution is the input gradient of the plain one from its result to its input.
struct Method {
  Geometry geometry;
  const Algorithm* algorithm;
  bool is_transposed;
};

bool suits_winograd(const Geometry& g) {
  const int64_t tiles = g.batch * ceil_div(g.out[0], 2) * ceil_div(g.out[1], 2);
  return g.window == Pair{3, 3} && g.stride == Pair{1, 1} && g.dilation == Pair{1, 1} &&
         std::max(g.padding[0], g.padding[1]) <= 2 && std::min(g.channels, g.filters) >= 16 &&
         tiles >= 12 && 16 * tiles < 8 * g.out_pixels();
}

std::optional<Method> choose(const Site& site, const Slot& result) {
  const bool is_transposed = site.integer("transposed") != 0;
  const Slot x = is_transposed ? result : site.tensor("input");
  const Slot y = is_transposed ? site.tensor("input") : result;
  const Slot w = site.tensor("weight");
  // A one-dimensional signal is an image of one line. These count dimensions from the innermost.
  const int64_t dims = x.rank() - 2;
  if (dims < 1 || dims > 3 || w.rank() != x.rank()) return std::nullopt;
  const auto size = [&](const Slot& t, int64_t d) { return d < dims ? t.size(-1 - d) : 1; };
  const auto option = [&](const char* name, int64_t neutral, int64_t d) {
    const Shape given = site.integers(name);
    return d >= dims || given.empty() ? neutral
           : given.size() == 1        ? given[0]
                                      : given.end()[-1 - d];
  };
  const auto plane = [&](const Slot& t) { return Pair{size(t, 1), size(t, 0)}; };
  const auto pair = [&](const char* name, int64_t neutral) {
    return Pair{option(name, neutral, 1), option(name, neutral, 0)};
  };
  const int64_t groups = site.integer("groups");
  const Slices slices{size(x, 2),
                      size(y, 2),
                      size(w, 2),
                      option("stride", 1, 2),
                      option("padding", 0, 2),
                      option("dilation", 1, 2)};
  const Geometry g{x.size(0), groups,   w.size(1),         w.size(0) / groups, plane(x),
                   plane(y),  plane(w), pair("stride", 1), pair("padding", 0), pair("dilation", 1),
                   slices};
  const bool is_image = slices == Slices();
  if (is_image && groups > 1 && g.channels == 1 && g.filters == 1)
    return Method{g, &kDepthwise, is_transposed};
  // Narrow groups would leave most lanes empty.
  if (groups > 1 && g.filters < kLanes / 2) return std::nullopt;
  const bool by_winograd =
      is_image && suits_winograd(g) && !site.machine().disabled.contains("winograd");
  return Method{g, by_winograd ? &kWinograd : &kPatches, is_transposed};
}

/// The bias, and the batch norm and the clamp that the planner has folded in.
struct Folded {
  explicit Folded(const Site& site)
      : bias(site.tensor("bias")),
        mean(site.tensor("running_mean")),
        variance(site.tensor("running_var")),
        gain(site.tensor("norm_weight")),
        offset(site.tensor("norm_bias")),
        eps(site.number("eps")),
        low(site.number("low", -kInfinity)),
        high(site.number("high", kInfinity)) {}

  /// The epilogue refers to `memory`.
  Epilogue epilogue(const Arguments& in, int64_t channels, std::vector<float>& memory) const {
    Epilogue result{.low = static_cast<float>(low(in)), .high = static_cast<float>(high(in))};
    if (!bias && !mean) return result;
    memory = per_column(2 * channels);
    for (int64_t c = 0; c < channels; ++c) {
      const auto at = [&](const Slot& x, float otherwise) {
        return x ? x(in)[c * x.stride(0)] : otherwise;
      };
      memory[c] = at(gain, 1) / std::sqrt(at(variance, 1) + static_cast<float>(eps(in)));
      memory[channels + c] = (at(bias, 0) - at(mean, 0)) * memory[c] + at(offset, 0);
    }
    result.scale = memory.data();
    result.shift = memory.data() + channels;
    return result;
  }

  Slot bias, mean, variance, gain, offset;
  Number eps, low, high;
};

}  // namespace

Kernel convolution(const Site& site) {
  const Slot y = site.result(0);
  const std::optional<Method> method = choose(site, y);
  if (!method) return {};
  if (!method->is_transposed && method->geometry.filters % kTileColumns == 0 &&
      method->geometry.out_pixels() > kDottedRows) {
    site.accept_panels(site.tensor("weight"), 0, kTileColumns);
  }
  return counted(method->algorithm->name, [y, m = *method, x = site.tensor("input"),
                                           w = site.tensor("weight"),
                                           folded = Folded(site)](const Arguments& in) {
    std::vector<float> memory;
    const int64_t channels = y.size(1);
    const Epilogue epilogue = folded.epilogue(in, channels, memory);
    const Staged result = image(y, in);
    float* out = result.data();
    if (m.is_transposed) {
      m.algorithm->input_gradient(m.geometry, image(x, in).read(), weights(w, in).read(), out);
      fill_columns(y.numel() / channels, channels, out, [=](int64_t at, int64_t c, int64_t n) {
        return epilogue(load(out + at, n), c);
      });
    } else if (in.is_packed) {
      Geometry packed = m.geometry;
      packed.has_panels = true;
      m.algorithm->forward(packed, image(x, in).read(), w(in), epilogue, out);
    } else {
      m.algorithm->forward(m.geometry, image(x, in).read(), weights(w, in).read(), epilogue, out);
    }
    result.write_back();
  });
}

Kernel convolution_backward(const Site& site) {
  const Slot dy = site.tensor("grad_output");
  const std::optional<Method> method = choose(site, dy);
  if (!method) return {};
  return counted(method->algorithm->name, [dy, m = *method, x = site.tensor("input"),
                                           w = site.tensor("weight"), dx = site.result(0),
                                           dw = site.result(1),
                                           db = site.result(2)](const Arguments& in) {
    const Staged staged = image(dy, in);
    const float* g = staged.read();
    if (dw) {
      const Staged input = image(x, in);
      const Staged result = weights(dw, in);
      const float* data = input.read();
      m.algorithm->weight_gradient(m.geometry, m.is_transposed ? g : data,
                                   m.is_transposed ? data : g, result.data());
      result.write_back();
    }
    if (db) {
      const int64_t channels = dy.size(1);
      const auto [sums] =
          column_sums<1>(dy.numel() / channels, channels, [=](int64_t row, int64_t c, int64_t n) {
            return std::array{load(g + row * channels + c, n)};
          });
      std::ranges::copy(sums, db(in));
    }
    if (dx) {
      const Staged result = image(dx, in);
      if (m.is_transposed) {
        m.algorithm->forward(m.geometry, g, weights(w, in).read(), {}, result.data());
      } else {
        m.algorithm->input_gradient(m.geometry, g, weights(w, in).read(), result.data());
      }
      result.write_back();
    }
  });
}

}  // namespace lazuli::kernels::LAZULI_ISA
