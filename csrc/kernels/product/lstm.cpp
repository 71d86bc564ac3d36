// The recurrence of an LSTM, as `run/ops/recurrence.cpp` defines it. Each thread keeps to the same
// hidden units at every time step, so that its share of the weights, packed once, stays in its
// cache.

#include "kernels/product/gemm.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {

Kernel lstm_steps(const Site& site) {
  const Slot inputs = site.tensor("inputs");
  const Slot first_h = site.tensor("h");
  const Slot first_c = site.tensor("c");
  const Slot weight = site.tensor("weight");
  if (!are_contiguous({inputs, first_h, first_c, weight})) return {};
  return
      [=, hs = site.result(0), cs = site.result(1), gates = site.result(2)](const Arguments& in) {
        const int64_t batch = first_h.size(0);
        const int64_t hidden = first_h.size(1);
        // A panel has the four gates of one vector of units.
        constexpr int64_t kPanel = 4 * kLanes;
        const Scratch panels(ceil_div(hidden, kLanes) * hidden * kPanel);
        for (int64_t t = 0; t < inputs.size(0); ++t) {
          const float* h = t == 0 ? first_h(in) : hs(in) + (t - 1) * batch * hidden;
          const float* c = t == 0 ? first_c(in) : cs(in) + (t - 1) * batch * hidden;
          in_pieces(ceil_div(hidden, kLanes), (batch + 4) * hidden * kPanel, [&](Range mine) {
            const Matrix<float> sums{thread_scratch<Scratch>(batch * kPanel), kPanel};
            for (int64_t unit = mine.begin * kLanes; unit < mine.end * kLanes; unit += kLanes) {
              const int64_t n = std::min(kLanes, hidden - unit);
              const Matrix<float> panel{panels.get() + 4 * unit * hidden, kPanel};
              if (t == 0 && n < kLanes) std::fill_n(panel.data, hidden * kPanel, 0.0F);
              for (int64_t gate = 0; gate < 4 && t == 0; ++gate) {
                copy_matrix({weight(in) + (gate * hidden + unit) * hidden, 1, hidden},
                            panel.from(0, gate * kLanes), hidden, n);
              }
              multiply({batch, kPanel, hidden, {h, hidden}, panel, sums});
              for (int64_t row = 0; row < batch; ++row) {
                const int64_t at = (t * batch + row) * hidden;
                Floats gate[4];
                UNROLLED for (int64_t g = 0; g < 4; ++g) {
                  const Floats sum = load(&sums(row, g * kLanes)) +
                                     load(inputs(in) + 4 * at + g * hidden + unit, n);
                  gate[g] = g == 2 ? tanh(sum) : sigmoid(sum);
                  store(gates(in) + 4 * at + g * hidden + unit, gate[g], n);
                }
                const Floats cell = gate[1] * load(c + row * hidden + unit, n) + gate[0] * gate[2];
                store(cs(in) + at + unit, cell, n);
                store(hs(in) + at + unit, gate[3] * tanh(cell), n);
              }
            }
          });
        }
      };
}

Kernel lstm_steps_backward(const Site& site) {
  const Slot grad_h = site.tensor("grad_h");
  const Slot grad_c = site.tensor("grad_c");
  const Slot first_c = site.tensor("c");
  const Slot cs = site.tensor("cells");
  const Slot gates = site.tensor("gates");
  const Slot weight = site.tensor("weight");
  if (!are_contiguous({grad_h, grad_c, first_c, cs, gates, weight})) return {};
  return [=, pulls = site.result(0), dcs = site.result(1)](const Arguments& in) {
    const int64_t steps = gates.size(0);
    const int64_t batch = first_c.size(0);
    const int64_t hidden = first_c.size(1);
    const int64_t width =
        std::min(kTileColumns, round_up(ceil_div(hidden, thread_count()), kLanes));
    const Scratch panels(round_up(hidden, width) * 4 * hidden);
    std::copy_n(grad_c(in), batch * hidden, dcs(in));
    for (int64_t t = steps - 1; t >= 0; --t) {
      const float* c = t == 0 ? first_c(in) : cs(in) + (t - 1) * batch * hidden;
      in_pieces(ceil_div(hidden, width), (batch + 4) * 4 * hidden * width, [&](Range mine) {
        const Matrix<float> from_next{thread_scratch<Scratch>(batch * width), width};
        for (int64_t first = mine.begin * width; first < mine.end * width; first += width) {
          const int64_t units = std::min(width, hidden - first);
          const Matrix<float> panel{panels.get() + first * 4 * hidden, width};
          if (t == steps - 1) {
            std::fill_n(panel.data, 4 * hidden * width, 0.0F);
            copy_matrix({weight(in) + first, hidden}, panel, 4 * hidden, units);
            std::fill_n(from_next.data, batch * width, 0.0F);
          } else {
            multiply({batch,
                      width,
                      4 * hidden,
                      {pulls(in) + (t + 1) * batch * 4 * hidden, 4 * hidden},
                      panel,
                      from_next});
          }
          for (int64_t row = 0; row < batch; ++row) {
            for_each_vector(units, [&](int64_t j, int64_t n) __attribute__((always_inline)) {
              const int64_t state = row * hidden + first + j;
              const int64_t at = t * batch * hidden + state;
              const auto place = [&](int64_t g) {
                return (t * batch + row) * 4 * hidden + g * hidden + first + j;
              };
              const auto gate = [&](int64_t g) { return load(gates(in) + place(g), n); };
              const Floats i = gate(0), f = gate(1), g = gate(2), o = gate(3);
              const Floats dh = load(grad_h(in) + at, n) + load(&from_next(row, j));
              const Floats squashed = tanh(load(cs(in) + at, n));
              const Floats dc = load(dcs(in) + state, n) + dh * o * (1 - squashed * squashed);
              store(pulls(in) + place(0), dc * g * i * (1 - i), n);
              store(pulls(in) + place(1), dc * load(c + state, n) * f * (1 - f), n);
              store(pulls(in) + place(2), dc * i * (1 - g * g), n);
              store(pulls(in) + place(3), dh * squashed * o * (1 - o), n);
              store(dcs(in) + state, dc * f, n);
            });
          }
        }
      });
    }
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
