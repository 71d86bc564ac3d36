// The recurrence of a GRU, as `run/ops/recurrence.cpp` defines it.

#include "kernels/product/gemm.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// A right side that is packed once for all time steps, in panels as wide as a tile.
class Panels {
 public:
  Panels(Input b, int64_t k, int64_t n) : k_(k), n_(n), memory_(k * round_up(n, kTileColumns)) {
    in_pieces(count(), 4 * k * kTileColumns, [&](Range mine) {
      for (int64_t i = mine.begin; i < mine.end; ++i) {
        if (columns(i).size() < kTileColumns) std::fill_n(panel(i).data, k * kTileColumns, 0.0F);
        copy_matrix(b.from(0, columns(i).begin), panel(i), k, columns(i).size());
      }
    });
  }

  /// c = a * b + start, for so many rows.
  void multiply_into(Matrix<float> c, Input a, Input start, int64_t rows) const {
    in_pieces(count(), (rows + 4) * k_ * kTileColumns, [&](Range mine) {
      for (int64_t i = mine.begin; i < mine.end; ++i) {
        const int64_t first = columns(i).begin;
        multiply(
            {rows, columns(i).size(), k_, a, panel(i), c.from(0, first), start.from(0, first)});
      }
    });
  }

 private:
  int64_t count() const { return ceil_div(n_, kTileColumns); }
  Range columns(int64_t i) const {
    return {i * kTileColumns, std::min((i + 1) * kTileColumns, n_)};
  }
  Matrix<float> panel(int64_t i) const {
    return {memory_.get() + i * k_ * kTileColumns, kTileColumns};
  }

  int64_t k_, n_;
  Scratch memory_;
};

/// Calls `body` on parts of the batch. Where each thread has enough rows to repay reading all the
/// weights, it takes them through all time steps and never waits. Else the products are shared out.
template <class Body>
void for_sequences(int64_t batch, Body body) {
  const int64_t parts = batch >= 6 * thread_count() ? thread_count() : 1;
  run_in_parallel(parts, [&](int64_t i) { body(Range{0, batch}.piece(i, parts)); });
}

}  // namespace

Kernel gru_steps(const Site& site) {
  const Slot inputs = site.tensor("inputs");
  const Slot first_h = site.tensor("h");
  const Slot weight = site.tensor("weight");
  const Slot bias = site.tensor("bias");
  if (!are_contiguous({inputs, first_h, weight, bias})) return {};
  return [=, hs = site.result(0), gates = site.result(1)](const Arguments& in) {
    const int64_t batch = first_h.size(0);
    const int64_t hidden = first_h.size(1);
    const Panels panels({weight(in), 1, hidden}, hidden, 3 * hidden);
    for_sequences(batch, [&](Range rows) {
      for (int64_t t = 0; t < inputs.size(0); ++t) {
        const int64_t top = t * batch + rows.begin;
        const Input h{t == 0 ? first_h(in) + top * hidden : hs(in) + (top - batch) * hidden,
                      hidden};
        const Matrix<float> gate{gates(in) + top * 4 * hidden, 4 * hidden};
        // Each product lies one gate late, where the last one is to stay.
        panels.multiply_into(gate.from(0, hidden), h, {bias(in), 0}, rows.size());
        for (int64_t i = 0; i < rows.size(); ++i) {
          const float* x = inputs(in) + (top + i) * 3 * hidden;
          const float* last = &h(i, 0);
          float* g = &gate(i, 0);
          float* next = hs(in) + (top + i) * hidden;
          for_each_vector(hidden, [&](int64_t j, int64_t n) __attribute__((always_inline)) {
            const auto part = [&](const float* row, int64_t index) {
              return load(row + index * hidden + j, n);
            };
            const Floats reset = sigmoid(part(x, 0) + part(g, 1));
            const Floats update = sigmoid(part(x, 1) + part(g, 2));
            const Floats fresh = tanh(part(x, 2) + part(g, 3) * reset);
            store(g + j, reset, n);
            store(g + hidden + j, update, n);
            store(g + 2 * hidden + j, fresh, n);
            store(next + j, (part(last, 0) - fresh) * update + fresh, n);
          });
        }
      }
    });
  };
}

Kernel gru_steps_backward(const Site& site) {
  const Slot grad_h = site.tensor("grad_h");
  const Slot first_h = site.tensor("h");
  const Slot hs = site.tensor("states");
  const Slot gates = site.tensor("gates");
  const Slot weight = site.tensor("weight");
  if (!are_contiguous({grad_h, first_h, hs, gates, weight})) return {};
  return [=, to_inputs = site.result(0), to_products = site.result(1),
          to_h = site.result(2)](const Arguments& in) {
    const int64_t batch = first_h.size(0);
    const int64_t hidden = first_h.size(1);
    const Panels panels({weight(in), hidden}, 3 * hidden, hidden);
    for_sequences(batch, [&](Range rows) {
      const Matrix<float> from_next{to_h(in) + rows.begin * hidden, hidden};
      std::fill_n(from_next.data, rows.size() * hidden, 0.0F);
      for (int64_t t = gates.size(0) - 1; t >= 0; --t) {
        const int64_t top = t * batch + rows.begin;
        for (int64_t row = top; row < top + rows.size(); ++row) {
          const float* last = t == 0 ? first_h(in) + row * hidden : hs(in) + (row - batch) * hidden;
          const float* g = gates(in) + row * 4 * hidden;
          const float* given = grad_h(in) + row * hidden;
          float* carried = &from_next(row - top, 0);
          float* dx = to_inputs(in) + row * 3 * hidden;
          float* dy = to_products(in) + row * 3 * hidden;
          for_each_vector(hidden, [&](int64_t j, int64_t n) __attribute__((always_inline)) {
            const auto gate = [&](int64_t index) { return load(g + index * hidden + j, n); };
            const Floats r = gate(0), z = gate(1), fresh = gate(2);
            const Floats dh = load(given + j, n) + load(carried + j, n);
            const Floats d_fresh = (dh - dh * z) * (1 - fresh * fresh);
            const Floats d_reset = d_fresh * gate(3) * (1 - r) * r;
            const Floats d_update = dh * (load(last + j, n) - fresh) * (1 - z) * z;
            for (float* pulls : {dx, dy}) {
              store(pulls + j, d_reset, n);
              store(pulls + hidden + j, d_update, n);
            }
            store(dx + 2 * hidden + j, d_fresh, n);
            store(dy + 2 * hidden + j, d_fresh * r, n);
            store(carried + j, dh * z, n);
          });
        }
        panels.multiply_into(from_next, {to_products(in) + top * 3 * hidden, 3 * hidden}, from_next,
                             rows.size());
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
