#include "kernels/simd/columns.h"

#include "kernels/simd/functions.h"

namespace lazuli::kernels::LAZULI_ISA {

std::vector<Moments> column_moments(const float* x, int64_t rows, int64_t columns) {
  // Summing distances from a guess at the mean keeps a large mean from swamping a small variance.
  constexpr int64_t kSamples = 8;
  std::vector<float> guesses = per_column(columns);
  for_each_vector(columns, [&](int64_t c, int64_t n) {
    Floats sum{};
    for (int64_t i = 0; i < kSamples; ++i) {
      sum += load(x + rows * (2 * i + 1) / (2 * kSamples) * columns + c, n) / kSamples;
    }
    store(&guesses[c], abs(sum) < kInfinity ? sum : Floats{});
  });
  const auto [sums, squares] =
      column_sums<2>(rows, columns, [=, guess = guesses.data()](int64_t row, int64_t c, int64_t n) {
        const Floats distance = load(x + row * columns + c, n) - load(guess + c);
        return std::array{distance, distance * distance};
      });
  std::vector<Moments> moments(columns);
  for (int64_t c = 0; c < columns; ++c) {
    const double error = sums[c] / static_cast<double>(rows);
    moments[c] = {guesses[c] + error,
                  std::max(squares[c] / static_cast<double>(rows) - error * error, 0.0)};
  }
  return moments;
}

std::array<std::vector<double>, 2> gradient_sums(const float* g, const float* x,
                                                 const float* centers, int64_t rows,
                                                 int64_t columns) {
  return column_sums<2>(rows, columns, [=](int64_t row, int64_t c, int64_t n) {
    const Floats next = load(g + row * columns + c, n);
    return std::array{next, next * (load(x + row * columns + c, n) - load(centers + c))};
  });
}

}  // namespace lazuli::kernels::LAZULI_ISA
