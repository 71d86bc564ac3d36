#include "kernels/product/gemm.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// One matrix of a batch, to whose shape the tensor broadcasts.
Matrix<float> matrix(const Slot& x, const Arguments& in, int64_t index) {
  if (!x) return {};
  const auto stride = [&](int64_t dim) {
    return x.rank() < -dim || x.size(dim) == 1 ? 0 : x.stride(dim);
  };
  return {x(in) + index * stride(-3), stride(-2), stride(-1)};
}

/// c = alpha c + beta start, for a dense c. As in eager, a `beta` of 0 ignores a NaN in `start`.
void combine(Matrix<float> c, Input start, int64_t m, int64_t n, float alpha, float beta) {
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      c(i, j) = (alpha == 0 ? 0 : alpha * c(i, j)) + (beta == 0 ? 0 : beta * start(i, j));
    }
  }
}

}  // namespace

Kernel matrix_product(const Site& site) {
  const bool adds = site.has("beta");
  const bool is_batch = site.has("batch2");
  const Slot a = site.tensor(!adds ? "self" : is_batch ? "batch1" : "mat1");
  const Slot b = site.tensor(is_batch ? "batch2" : "mat2");
  const Slot start = site.tensor(adds ? "self" : "addend");
  const Slot c = site.result(0);
  if (!c.is_contiguous() || site.machine().library_products == LibraryProducts::kEverything)
    return {};
  if (b.rank() == 2 && b.stride(0) == 1 && c.size(0) > kDottedRows)
    site.accept_panels(b, 1, kTileColumns);
  return [=, alpha = site.number("alpha", 1), beta = site.number("beta", 1),
          low = site.number("low", -kInfinity),
          high = site.number("high", kInfinity)](const Arguments& in) {
    const int64_t m = c.size(-2);
    const int64_t n = c.size(-1);
    const int64_t count = c.numel() / (m * n);
    const Epilogue clamp{.low = static_cast<float>(low(in)), .high = static_cast<float>(high(in))};
    const bool is_plain =
        alpha(in) == 1 && beta(in) == 1 && (!start || matrix(start, in, 0).column_stride <= 1);
    const auto result = [&](int64_t i) { return Matrix<float>{c(in) + i * m * n, n}; };
    const std::function tail = [&](const Product& part) {
      (*in.epilogue)({part.c.data - c(in), part.m, part.n, part.c.row_stride});
    };
    multiply_all(count, [&](int64_t i) {
      Product p{m, n, a.size(-1), matrix(a, in, i), matrix(b, in, i), result(i)};
      if (in.is_packed) p.read_panels(b(in));
      if (is_plain) {
        p.start = matrix(start, in, i);
        p.epilogue = clamp;
        if (in.epilogue != nullptr) p.tail = &tail;
      }
      return p;
    });
    if (is_plain) return;
    in_pieces(count, kLanes * m * n, [&](Range range) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        float* data = result(i).data;
        combine(result(i), matrix(start, in, i), m, n, static_cast<float>(alpha(in)),
                static_cast<float>(beta(in)));
        for_each_vector(m * n, [&](int64_t j, int64_t lanes) {
          store(data + j, clamp(load(data + j, lanes), 0), lanes);
        });
        if (in.epilogue != nullptr) (*in.epilogue)({i * m * n, m, n, n});
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
