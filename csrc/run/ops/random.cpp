// The primitives that all common distributions are made of, and their CPU kernels. An element's
// value depends only on the key and on its row-major index. `lower/ops/random.cpp` mirrors them.

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <numbers>

#include "support/parallel.h"
#include "support/random_bits.h"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

namespace lazuli::run {
namespace {

using at::Scalar;
using at::Tensor;

constexpr int64_t kBlock = 256;
constexpr int64_t kBlocksPerTask = 128;

template <class Word>
using Block = std::array<Word, kBlock>;

/// The words from number `first` on, a multiple of `kBlock`. Every 2^32 words the stream changes.
VECTORIZED void generate(Block<uint32_t>& words, uint64_t key, int64_t first) {
  const auto low = static_cast<uint32_t>(key);
  const auto high = static_cast<uint32_t>((key >> 32) + (first >> 32));
  const auto start = static_cast<uint32_t>(first);
  for (uint32_t i = 0; i < kBlock; ++i) words[i] = random_word(low, high, start + i);
}

void generate(Block<uint64_t>& words, uint64_t key, int64_t first) {
  Block<uint32_t> low;
  Block<uint32_t> high;
  generate(low, key, first);
  generate(high, next_stream(key), first);
  for (int64_t i = 0; i < kBlock; ++i) words[i] = (uint64_t{high[i]} << 32) | low[i];
}

/// Fills `self` with `value(word)`, through a temporary unless it is a dense array of that type.
template <class Word, class Function>
Tensor& fill(Tensor& self, uint64_t key, const Function value) {
  using T = decltype(value(Word{}));
  constexpr auto kDType = c10::CppTypeToScalarType<T>::value;
  const bool direct = self.scalar_type() == kDType && self.is_contiguous();
  const Tensor dense = direct ? self : at::empty(self.sizes(), kDType);
  T* const data = dense.mutable_data_ptr<T>();
  const int64_t count = dense.numel();
  constexpr int64_t kTask = kBlock * kBlocksPerTask;
  run_in_parallel((count + kTask - 1) / kTask, [&](int64_t task) {
    Block<Word> words;
    Block<T> values;
    for (int64_t first = task * kTask; first < std::min((task + 1) * kTask, count);
         first += kBlock) {
      generate(words, key, first);
      for (int64_t i = 0; i < kBlock; ++i) values[i] = value(words[i]);
      std::copy_n(values.begin(), std::min(kBlock, count - first), data + first);
    }
  });
  return direct ? self : self.copy_(dense);
}

/// A word's leading bits, as a fraction in [0, 1).
float fraction(uint32_t word) {
  return static_cast<float>(static_cast<int32_t>(word >> 8)) * 0x1p-24F;
}
double fraction(uint64_t word) {
  return static_cast<double>(static_cast<int64_t>(word >> 11)) * 0x1p-53;
}

/// Fractions in (0, 1), in the shape of `like` and the type in which it is computed.
Tensor open_fractions(const Tensor& like, uint64_t key) {
  Tensor result = at::empty(like.sizes(), at::toOpMathType(like.scalar_type()));
  if (like.scalar_type() == at::kDouble) {
    return fill<uint64_t>(result, key, [](uint64_t word) { return fraction(word | (1U << 11)); });
  }
  return fill<uint32_t>(result, key, [](uint32_t word) { return fraction(word | (1U << 8)); });
}

uint64_t bits(const Scalar& number) { return static_cast<uint64_t>(number.toLong()); }

Tensor& uniform(Tensor& self, const Scalar& key, double low, double high) {
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, self.scalar_type(), "uniform_", [&] {
    using Math = at::opmath_type<scalar_t>;
    using Word = std::conditional_t<std::is_same_v<Math, double>, uint64_t, uint32_t>;
    const auto from = static_cast<Math>(low);
    const auto to = static_cast<Math>(high);
    fill<Word>(self, bits(key), [from, to, span = to - from](Word word) {
      // The minimum changes no value. It keeps compilers from fusing the product into the sum.
      const scalar_t x = std::min(fraction(word) * span, span) + from;
      return x < scalar_t(to) ? x : scalar_t(from);  // rounding can reach the excluded end
    });
  });
  return self;
}

/// The Box-Muller transform.
Tensor& normal(Tensor& self, const Scalar& key, double mean, double deviation) {
  const Tensor radius = open_fractions(self, bits(key)).log_().mul_(-2).sqrt_();
  const Tensor angle = open_fractions(self, next_stream(next_stream(bits(key))));
  return self.copy_(
      angle.mul_(2 * std::numbers::pi).cos_().mul_(radius).mul_(deviation).add_(mean));
}

Tensor& exponential(Tensor& self, const Scalar& key, double rate) {
  return self.copy_(open_fractions(self, bits(key)).log_().div_(-rate));
}

Tensor& bernoulli(Tensor& self, const Scalar& key, double p) {
  const auto limit = static_cast<uint32_t>(p * 0x1p31);
  return fill<uint32_t>(self, bits(key), [limit](uint32_t word) { return (word >> 1) < limit; });
}

/// Integers from `low` on, `count` of them; 0 stands for 2^64.
Tensor& integers(Tensor& self, const Scalar& key, const Scalar& low, const Scalar& count) {
  return fill<uint64_t>(self, bits(key), [low = bits(low), count = bits(count)](uint64_t word) {
    return static_cast<int64_t>((count == 0 ? word : word % count) + low);
  });
}

/// A copy of `self`. Unlike a check on the host, it does not end the step.
Tensor checked_within(const Tensor& self, double low, double high, std::string_view message) {
  TORCH_CHECK(self.ge(low).logical_and_(self.le(high)).all().item<bool>(), message);
  return self.clone();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  const auto define = [&](const char* schema, auto* kernel) {
    m.def(schema, torch::dispatch(c10::DispatchKey::CPU, kernel));
  };
  define("draw_uniform_(Tensor(a!) self, Scalar key, float low, float high) -> Tensor(a!)",
         uniform);
  define("draw_normal_(Tensor(a!) self, Scalar key, float mean, float std) -> Tensor(a!)", normal);
  define("draw_exponential_(Tensor(a!) self, Scalar key, float rate) -> Tensor(a!)", exponential);
  define("draw_bernoulli_(Tensor(a!) self, Scalar key, float p) -> Tensor(a!)", bernoulli);
  define("draw_integers_(Tensor(a!) self, Scalar key, Scalar low, Scalar count) -> Tensor(a!)",
         integers);
  define("checked_within(Tensor self, float low, float high, str message) -> Tensor",
         checked_within);
}

}  // namespace lazuli::run
