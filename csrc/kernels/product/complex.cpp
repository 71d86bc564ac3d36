// Many small products of complex matrices, as in a spectral layer. ATen copies each and calls BLAS.

#include <complex>

#include "kernels/product/gemm.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {

// With real and imaginary parts side by side it is a real product, in which each element of b is a
// block of 2 x 2.
Kernel complex_products(const Site& site) {
  constexpr int64_t kLargest = 16 << 10;
  const Slot a = site.tensor("self");
  const Slot b = site.tensor("mat2");
  const Slot c = site.result(0);
  const int64_t m = c.size(1), n = c.size(2), k = a.size(2);
  if (!c.is_contiguous() || k * std::max(m, n) > kLargest) return {};
  return [=](const Arguments& in) {
    in_pieces(c.size(0), (2 * m + 4 * kLanes) * n * k, [&](Range batch) {
      const int64_t pitch = round_up(2 * n, kLanes);
      const Matrix<float> right{thread_scratch<Slot>(2 * k * (pitch + m)), pitch};
      const Matrix<float> left{&right(2 * k, 0), 2 * k};
      for (int64_t index = batch.begin; index < batch.end; ++index) {
        const auto element = [&](const Slot& x, int64_t i, int64_t j) {
          const auto z = x.as<std::complex<float>>(
              in)[index * x.strides[0] + i * x.strides[1] + j * x.strides[2]];
          return x.conjugate ? std::conj(z) : z;
        };
        for (int64_t i = 0; i < k; ++i) {
          for (int64_t j = 0; j < m; ++j) {
            const std::complex<float> z = element(a, j, i);
            left(j, 2 * i) = z.real();
            left(j, 2 * i + 1) = z.imag();
          }
          for (int64_t j = 0; j < n; ++j) {
            const std::complex<float> z = element(b, i, j);
            right(2 * i, 2 * j) = right(2 * i + 1, 2 * j + 1) = z.real();
            right(2 * i, 2 * j + 1) = z.imag();
            right(2 * i + 1, 2 * j) = -z.imag();
          }
        }
        multiply({m, 2 * n, 2 * k, left, right, {c(in) + index * m * 2 * n, 2 * n}});
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
