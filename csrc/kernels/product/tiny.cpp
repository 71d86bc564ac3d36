// Many products whose right matrix has a few rows and columns, as for rotations or a filter's
// state.

#include "kernels/simd/site.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

constexpr int64_t kLargest = 8;

/// The rows of c, through all of its matrices.
template <class T, int64_t kColumns>
void multiply_rows(const Slot& a, const Slot& b, const Slot& c, const Arguments& in, Range rows) {
  const int64_t m = a.size(-2), k = a.size(-1);
  const int64_t a_row = a.stride(-2), a_column = a.stride(-1), b_row = b.stride(-2),
                b_column = b.stride(-1);
  T* out = c.as<T>(in) + rows.begin * kColumns;
  for (int64_t index = rows.begin / m; index * m < rows.end; ++index) {
    const T* left = a.as<T>(in) + index * a.stride(0);
    const T* right = b.as<T>(in) + index * b.stride(0);
    const int64_t end = std::min(rows.end - index * m, m);
    for (int64_t i = std::max<int64_t>(rows.begin - index * m, 0); i < end; ++i, out += kColumns) {
      T sums[kColumns] = {};
      for (int64_t p = 0; p < k; ++p) {
        UNROLLED for (int64_t j = 0; j < kColumns; ++j) sums[j] +=
            left[i * a_row + p * a_column] * right[p * b_row + j * b_column];
      }
      UNROLLED for (int64_t j = 0; j < kColumns; ++j) out[j] = sums[j];
    }
  }
}

template <class T>
auto rows_function(int64_t columns) {
  return []<int64_t... kIndex>(std::integer_sequence<int64_t, kIndex...>) {
    return std::array{&multiply_rows<T, kIndex + 1>...};
  }(std::make_integer_sequence<int64_t, kLargest>())[columns - 1];
}

}  // namespace

Kernel tiny_products(const Site& site) {
  const Slot a = site.tensor("self");
  const Slot b = site.tensor("mat2");
  const Slot c = site.result(0);
  const int64_t n = b.size(-1), k = b.size(-2);
  if (!is_float(c.dtype) || site.has("low") || site.has("high") || !c.is_contiguous() ||
      std::max(n, k) > kLargest || c.size(-2) * n * k > 256)
    return {};
  const auto run = c.dtype == DType::kF32 ? rows_function<float>(n) : rows_function<double>(n);
  return [=](const Arguments& in) {
    in_pieces(c.numel() / n, kLanes * n * k, [&](Range rows) {
      run(a, b, c, in, rows);
      if (in.epilogue != nullptr) (*in.epilogue)({rows.begin * n, rows.size(), n, n});
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
