// The ops that make complex numbers, and Fourier transforms.

#include <cmath>

#include "ir/dims.h"
#include "ir/sharding.h"
#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

LOWER(complex, kPointwise | kComplex) {
  const Tensor real = op.tensor("real");
  return complex(real, op.tensor("imag"));
}

LOWER(polar, kPointwise | kComplex) {
  const Tensor length = op.tensor("abs");
  const Tensor angle = op.tensor("angle");
  const Tensor real = length * cos(angle);
  return complex(real, length * sin(angle));
}

LOWER(conj_physical, kComplex) { return conjugate(op.tensor("self")); }
LOWER(_conj_physical, kPointwise | kComplex) { return lower_conj_physical(op); }

/// One of StableHLO's transforms, along `dims`. There the result is of `type`, and the signal of
/// `lengths`. The inverse ones divide by the signal's number of elements.
Tensor fourier(const Tensor& x, const char* kind, const Shape& dims, const Shape& lengths,
               const Type& type) {
  Shape order = other_dims(x.rank(), dims);
  Shape shape = sizes_at(x.shape(), order);
  const Shape inner = dim_range(std::ssize(order), x.rank());
  order.insert(order.end(), dims.begin(), dims.end());
  shape.insert(shape.end(), type.shape.begin(), type.shape.end());
  const Tensor y = x.builder().emit(
      "stablehlo.fft", {keep_whole(transpose(x, order), inner)}, {{type.dtype, shape}},
      {{"fft_type", Enum{"fft_type", kind}}, {"fft_length", lengths}})[0];
  Shape back(order.size());
  for (int64_t i = 0; i < x.rank(); ++i) back[order[i]] = i;
  return transpose(keep_whole(y, inner), back);
}

/// XLA transforms three dimensions at most.
Tensor complex_fourier(Tensor x, const char* kind, Shape dims) {
  while (!dims.empty()) {
    const int64_t count = std::min<int64_t>(std::ssize(dims), 3);
    const Shape lengths = sizes_at(x.shape(), trailing(dims, count));
    x = fourier(x, kind, trailing(dims, count), lengths, {x.dtype(), lengths});
    dims = leading(dims, count);
  }
  return x;
}

/// `x` divided by the power of the signal's size that the op asks for: 0, 1/2 or 1.
Tensor normalized(Op& op, const Tensor& x, const Shape& signal, bool is_inverse) {
  const double power = static_cast<double>(op.integer("normalization")) / 2 - (is_inverse ? 1 : 0);
  if (power == 0) return x;
  const int64_t size = element_count(sizes_at(signal, op.integers("dim")));
  const double factor = std::pow(static_cast<double>(size), -power);
  const Tensor real = real_part(x) * factor;
  return is_complex(x.dtype()) ? complex(real, imaginary_part(x) * factor) : real;
}

LOWER(_fft_c2c, kLibrary | kComplex, .shrink = shrink_fft) {
  const Tensor x = op.tensor("self");
  const bool is_inverse = !op.flag("forward");
  return normalized(op, complex_fourier(x, is_inverse ? "IFFT" : "FFT", op.integers("dim")),
                    x.shape(), is_inverse);
}

LOWER(_fft_r2c, kLibrary | kComplex, .shrink = shrink_fft) {
  const Tensor signal = op.tensor("self");
  const DType dtype = op.result_type().dtype;
  Shape dims = op.integers("dim");
  Tensor x = signal;
  if (op.flag("onesided")) {
    const int64_t length = x.size(dims.back());
    x = fourier(x, "RFFT", {dims.back()}, {length}, {dtype, {length / 2 + 1}});
    dims.pop_back();
  }
  return normalized(op, complex_fourier(convert(x, dtype), "FFT", dims), signal.shape(), false);
}

LOWER(_fft_c2r, kLibrary | kComplex, .shrink = shrink_fft) {
  const Type result = op.result_type();
  const Shape dims = op.integers("dim");
  const int64_t last = dims.back();
  const int64_t length = result.shape[last];
  const Tensor half =
      complex_fourier(narrow(op.tensor("self"), last, 0, length / 2 + 1), "IFFT", leading(dims, 1));
  // A real signal's first and middle terms are real. Eager takes them so, and cuFFT need not.
  const Tensor index = iota(op.builder(), {DType::kI64, half.shape()}, last);
  const Tensor imaginary = select(eq(index * 2 % length, 0), 0, imaginary_part(half));
  const Tensor signal = fourier(complex(real_part(half), imaginary), "IRFFT", {last}, {length},
                                {result.dtype, {length}});
  return normalized(op, signal, result.shape, true);
}

}  // namespace
}  // namespace lazuli::lower
