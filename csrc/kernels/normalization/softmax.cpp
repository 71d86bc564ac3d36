// Softmax along contiguous rows, and the gradient of cross entropy through it.

#include <stdexcept>

#include "kernels/simd/rows.h"
#include "kernels/simd/site.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// A kernel that calls `finish(size, x, largest, y)` on each row.
template <class Finish>
Kernel along_rows(const Site& site, Finish finish) {
  const Slot x = site.tensor("self");
  const Slot y = site.result(0);
  if (x.rank() == 0 || (site.integer("dim") + 1) % x.rank() != 0 || !x.is_contiguous() ||
      !y.is_contiguous())
    return {};
  return [=](const Arguments& in) {
    const int64_t size = x.size(-1);
    in_pieces(x.numel() / size, 16 * round_up(size, kLanes), [&](Range rows) {
      for (int64_t at = rows.begin * size; at < rows.end * size; at += size) {
        const float* row = x(in) + at;
        finish(size, row, row_max(size, [=](int64_t i, int64_t n) { return load(row + i, n); }),
               y(in) + at);
      }
    });
  };
}

}  // namespace

Kernel softmax(const Site& site) {
  // The "safe" op, which has no such argument, gives zeros for a row that is masked out entirely.
  const bool is_safe = !site.has("half_to_float");
  return along_rows(site, [=](int64_t size, const float* x, float largest, float* y) {
    const bool is_masked = is_safe && largest == -kInfinity;
    const float sum = exponentiate(size, x, is_masked ? 0 : largest, y);
    const float scale = sum == 0 ? 0 : 1 / sum;
    fill_row(size, y, [=](int64_t i, int64_t n) { return load(y + i, n) * scale; });
  });
}

Kernel log_softmax(const Site& site) {
  return along_rows(site, [](int64_t size, const float* x, float largest, float* y) {
    const float rest = std::log(
        row_sum(size, [=](int64_t i, int64_t n) { return exp(load(x + i, n) - largest); }));
    fill_row(size, y, [=](int64_t i, int64_t n) { return load(x + i, n) - largest - rest; });
  });
}

/// Takes the arguments of `nll_loss_backward`, whose `self` came from a log-softmax.
Kernel cross_entropy_backward(const Site& site) {
  constexpr int64_t kMean = 1;
  const Slot logs = site.tensor("self");
  const Slot result = site.result(0);
  if (logs.rank() != 2 || !logs.is_contiguous() || !result.is_contiguous()) return {};
  return [=, gradient = site.tensor("grad_output"), labels = site.tensor("target"),
          weight = site.tensor("weight"), total = site.tensor("total_weight"),
          reduction = site.integer("reduction"),
          ignored = site.integer("ignore_index")](const Arguments& in) {
    const int64_t size = logs.size(1);
    in_pieces(logs.size(0), 12 * round_up(size, kLanes), [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t label = labels.as<int64_t>(in)[row * labels.stride(0)];
        float pull = 0;
        if (label != ignored) {
          if (label < 0 || label >= size) throw std::out_of_range("A label is out of range.");
          pull = gradient(in)[gradient.numel() > 1 ? row * gradient.stride(0) : 0];
          if (reduction == kMean) pull /= *total(in);
          if (weight) pull *= weight(in)[label * weight.stride(0)];
        }
        const float* x = logs(in) + row * size;
        float* y = result(in) + row * size;
        fill_row(size, y, [=](int64_t i, int64_t n) { return exp(load(x + i, n)) * pull; });
        if (label != ignored) y[label] -= pull;
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
