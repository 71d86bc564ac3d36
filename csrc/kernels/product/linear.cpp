// The ops that are products with weights in some format.

#include "kernels/product/quantized.h"
#include "kernels/product/rounded.h"
#include "kernels/simd/epilogue.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// Below this many rows, ATen's instructions for narrow types do not repay its packing.
constexpr int64_t kWorthLibrary = 16;

bool is_narrow_float(const Slot& x) { return !x || math_type(x.dtype) == DType::kF32; }
int64_t rows_of(const Slot& x) { return x.numel() / x.size(-1); }

/// The left side of a product, as contiguous rows of float32.
class Rows {
 public:
  Rows(const Slot& x, const Arguments& in) : matrix_{x.as<const float>(in), x.size(-1)} {
    if (x.dtype == DType::kF32 && x.is_contiguous()) return;
    copy_ = Scratch(x.numel());
    convert_elements(x, x.as<void>(in), DType::kF32, copy_.get(), x.contiguous().strides);
    matrix_.data = copy_.get();
  }

  Input matrix() const { return matrix_; }

 private:
  Input matrix_;
  Scratch copy_;
};

/// A matrix, to whose shape the tensor broadcasts.
template <class T>
Matrix<const T> broadcast_matrix(const Slot& x, const Arguments& in) {
  const auto stride = [&](int64_t dim) {
    return x.rank() < -dim || x.size(dim) == 1 ? 0 : x.stride(dim);
  };
  return {x.as<T>(in), stride(-2), stride(-1)};
}

template <class T>
PlainWeights<T> plain_weights(const Slot& b, const Arguments& in, Range rows) {
  return {Matrix<const T>{b.as<T>(in), b.stride(0), b.stride(1)}.from(rows.begin, 0), rows.size(),
          b.size(1)};
}

bool has_lines(const Slot& b) { return b.stride(0) == 1 || b.stride(1) == 1; }

/// `result = clamp(alpha * input * weights * scales + beta * start)`, where `scales` has a number
/// for each column. It is rounded once.
struct Layer {
  Layer(const Site& site, std::string_view left, std::string_view addend = {})
      : input(site.tensor(left)),
        start(site.tensor(addend)),
        result(site.result(0)),
        alpha(site.number("alpha", 1)),
        beta(site.number("beta", 1)),
        low(site.number("low", -kInfinity)),
        high(site.number("high", kInfinity)) {}

  bool is_covered() const {
    const auto suits = [&](const Slot& x) {
      return !x || (x.dtype == result.dtype && (x.size(-1) == 1 || x.stride(-1) <= 1));
    };
    return is_narrow_float(result) && input.dtype == result.dtype && result.is_contiguous() &&
           suits(start) && suits(scales);
  }

  void run(const Weights& weights, const Arguments& in) const {
    multiply_weights(Rows(input, in).matrix(), rows_of(input), weights, finisher(in));
  }

  Finish finisher(const Arguments& in) const {
    return [this, &in](Range rows, Range columns, Input sums) {
      with_float_type(result.dtype, [&]<class T>(T) { finish<T>(in, rows, columns, sums); });
    };
  }

  template <class T>
  void finish(const Arguments& in, Range rows, Range columns, Input sums) const {
    const int64_t width = result.size(-1), first = rows.begin * width + columns.begin;
    const auto gain = static_cast<float>(alpha(in)), kept = static_cast<float>(beta(in));
    const Epilogue clamp{.low = static_cast<float>(low(in)), .high = static_cast<float>(high(in))};
    const auto addends = broadcast_matrix<T>(start, in).from(rows.begin, columns.begin);
    const auto factors = broadcast_matrix<T>(scales, in).from(0, columns.begin);
    const auto at = [](Matrix<const T> x, int64_t i, int64_t j, int64_t n) {
      return x.column_stride == 0 ? splat(element_as<float>(x(i, 0))) : load(&x(i, j), n);
    };
    for (int64_t i = 0; i < rows.size(); ++i) {
      T* out = result.as<T>(in) + first + i * width;
      for_each_vector(columns.size(), [&](int64_t j, int64_t n) __attribute__((always_inline)) {
        // As in eager, a coefficient of 0 hides a NaN.
        Floats x = gain == 0 ? Floats{} : gain * load(&sums(i, j), n);
        if (factors.data != nullptr) x *= at(factors, 0, j, n);
        if (addends.data != nullptr && kept != 0) x += kept * at(addends, i, j, n);
        store(out + j, clamp(x, 0), n);
      });
    }
    if (in.epilogue != nullptr) (*in.epilogue)({first, rows.size(), columns.size(), width});
  }

  Slot input, start, scales, result;
  Number alpha, beta, low, high;
};

Kernel with_plain_weights(const Layer& layer, const Slot& b) {
  if (!layer.is_covered() || !has_lines(b)) return {};
  return [layer, b](const Arguments& in) {
    const auto run = [&]<class T>(T) {
      if (in.is_packed) return layer.run(PackedWeights<T>(b.as<T>(in), b.size(0), b.size(1)), in);
      layer.run(plain_weights<T>(b, in, {0, b.size(0)}), in);
    };
    b.dtype == DType::kI8 ? run(int8_t{}) : with_float_type(b.dtype, run);
  };
}

}  // namespace

Kernel product_with_weights(const Site& site) {
  constexpr int64_t kBeyondCache = 64 << 10;  // elements
  const bool adds = site.has("beta");
  const Layer layer(site, adds ? "mat1" : "self", adds ? "self" : "addend");
  const Slot b = site.tensor("mat2");
  const int64_t m = rows_of(layer.input);
  if (b.dtype == DType::kF32 && (m > kFewRows || b.numel() < kBeyondCache || b.stride(0) != 1))
    return {};
  if (is_half(b.dtype) && m >= kWorthLibrary && site.machine().multiplies(b.dtype)) return {};
  if (is_half(b.dtype) && m > kFewRows && b.stride(0) == 1) site.accept_panels(b, 1, kStrip);
  return b.dtype == layer.result.dtype || b.dtype == DType::kI8 ? with_plain_weights(layer, b)
                                                                : Kernel();
}

Kernel product_with_scaled_rows(const Site& site) {
  Layer layer(site, "self");
  layer.scales = site.tensor("scales");
  Slot b = site.tensor("mat2");
  std::ranges::reverse(b.sizes);
  std::ranges::reverse(b.strides);
  return with_plain_weights(layer, b);
}

Kernel product_with_int4_blocks(const Site& site) {
  const Layer layer(site, "self");
  const Slot codes = site.tensor("mat2"), scales = site.tensor("qScaleAndZeros");
  const int64_t depth = layer.input.size(-1), group = site.integer("qGroupSize");
  if (!layer.is_covered() || !are_contiguous({codes, scales}) ||
      scales.dtype != layer.input.dtype || 2 * codes.size(1) != depth ||
      scales.size(0) * group != depth || !reads_int4_blocks(codes.size(0))) {
    return {};
  }
  return [=](const Arguments& in) { layer.run(*int4_blocks(codes, scales, in), in); };
}

Kernel quantized_linear(const Site& site) {
  const Layer layer(site, "input", "bias");
  const Slot codes = site.tensor("codes"), scales = site.tensor("scales");
  if (!layer.is_covered() || !are_contiguous({codes, scales}) || !is_narrow_float(scales))
    return {};
  if (site.integer("rounds_input") == 0)
    return [=](const Arguments& in) { layer.run(*grouped_weights(codes, scales, in), in); };
  if (scales.dtype != DType::kF16) return {};
  return [=](const Arguments& in) {
    multiply_rounded(Rows(layer.input, in).matrix(), rows_of(layer.input), codes, scales, in,
                     layer.finisher(in));
  };
}

Kernel integer_product(const Site& site) {
  constexpr int64_t kExactTerms = 1024;  // Their sum is at most 2^24.
  const Slot a = site.tensor("self"), b = site.tensor("mat2"), c = site.result(0);
  if (a.dtype != DType::kI8 || b.dtype != DType::kI8 || !has_lines(b) || !c.is_contiguous() ||
      (a.size(0) >= kWorthLibrary && site.machine().multiplies(DType::kI8))) {
    return {};
  }
  return [=](const Arguments& in) {
    const Rows left(a, in);
    Range{0, b.size(0)}.for_each_piece(kExactTerms, kDepthUnit, [&](Range terms) {
      const auto add = [&](Range rows, Range columns, Input sums) {
        for (int64_t i = 0; i < rows.size(); ++i) {
          float* bits = c(in) + (rows.begin + i) * c.size(1) + columns.begin;
          for_each_vector(columns.size(), [&](int64_t j, int64_t n) {
            const auto sum = (Words) __builtin_convertvector(load(&sums(i, j), n), Integers);
            store(bits + j, (Floats)(terms.begin == 0 ? sum : sum + (Words)load(bits + j, n)), n);
          });
        }
      };
      multiply_weights(left.matrix().from(0, terms.begin), a.size(0),
                       plain_weights<int8_t>(b, in, terms), add);
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
