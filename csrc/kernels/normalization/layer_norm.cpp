#include "kernels/simd/columns.h"
#include "kernels/simd/rows.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {

Kernel layer_norm(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot weight = site.tensor("weight");
  const Slot bias = site.tensor("bias");
  const Slot output = site.result(0);
  if (!are_contiguous({input, weight, bias, output})) return {};
  return [=, means = site.result(1), inverses = site.result(2),
          eps = site.number("eps")](const Arguments& in) {
    const int64_t size = input.numel() / means.numel();
    in_pieces(means.numel(), 8 * size, [&](Range rows) {
      const auto count = static_cast<float>(size);
      const float* w = weight(in);
      const float* b = bias(in);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const float* x = input(in) + row * size;
        float* y = output(in) + row * size;
        // Distances from one element keep a large mean from swamping a small variance.
        const float pivot = x[0];
        const float mean = pivot + row_sum(size, [=](int64_t i, int64_t n) {
                                     return load(x + i, n) - pivot;
                                   }) / count;
        const float squares = row_sum(size, [=](int64_t i, int64_t n) {
          const Floats distance = load(x + i, n) - mean;
          return distance * distance;
        });
        const float inverse = 1 / std::sqrt(squares / count + static_cast<float>(eps(in)));
        if (!std::isfinite(squares) || !std::isfinite(inverse)) throw Declined();
        fill_row(size, y, [=](int64_t i, int64_t n) {
          const Floats unit = (load(x + i, n) - mean) * inverse;
          return (w ? unit * load(w + i, n) : unit) + (b ? load(b + i, n) : Floats{});
        });
        means(in)[row] = mean;
        inverses(in)[row] = inverse;
      }
    });
  };
}

Kernel layer_norm_backward(const Site& site) {
  const Slot input = site.tensor("input");
  const Slot gradient = site.tensor("grad_out");
  const Slot weight = site.tensor("weight");
  const Slot means = site.tensor("mean");
  const Slot inverses = site.tensor("rstd");
  const Slot dx = site.result(0);
  const Slot dw = site.result(1);
  const Slot db = site.result(2);
  if (!are_contiguous({input, gradient, weight, means, inverses, dx, dw, db}) ||
      gradient.sizes != input.sizes)
    return {};
  // A row of one element has a gradient of exactly 0, which a fused multiply-add would miss.
  if (input.numel() == means.numel()) return {};
  return [=](const Arguments& in) {
    const int64_t size = input.numel() / means.numel();
    const auto unit = [=, x = input(in), mean = means(in), inverse = inverses(in)](
                          int64_t row, int64_t i, int64_t n) {
      return (load(x + row * size + i, n) - mean[row]) * inverse[row];
    };
    const float* g = gradient(in);
    if (dw || db) {
      const auto [scales, shifts] =
          column_sums<2>(means.numel(), size, [=](int64_t row, int64_t i, int64_t n) {
            const Floats next = load(g + row * size + i, n);
            return std::array{next * unit(row, i, n), next};
          });
      if (dw) std::ranges::copy(scales, dw(in));
      if (db) std::ranges::copy(shifts, db(in));
    }
    if (!dx) return;
    in_pieces(means.numel(), 10 * size, [&](Range rows) {
      const auto count = static_cast<float>(size);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const auto pull = [=, w = weight(in)](int64_t i, int64_t n) {
          const Floats next = load(g + row * size + i, n);
          return w ? next * load(w + i, n) : next;
        };
        const float mean = row_sum(size, pull) / count;
        const float slope =
            row_sum(size, [=](int64_t i, int64_t n) { return pull(i, n) * unit(row, i, n); }) /
            count;
        fill_row(size, dx(in) + row * size, [=, inverse = inverses(in)[row]](int64_t i, int64_t n) {
          return (pull(i, n) - mean - unit(row, i, n) * slope) * inverse;
        });
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
