#include "kernels/product/quantized.h"

#include "support/torch_symbol.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// A matrix of floats of any width.
void widen_scales(const Slot& scales, const Arguments& in, int64_t first, Pair strides,
                  Matrix<float> to, int64_t rows, int64_t columns) {
  with_float_type(scales.dtype, [&]<class T>(T) {
    convert_matrix(Matrix<const T>{scales.as<T>(in) + first, strides[0], strides[1]}, to, rows,
                   columns);
  });
}

/// Each column is a run of 32-bit words, with several codes in each.
template <int kBits>
class GroupedWeights : public Weights {
 public:
  GroupedWeights(const Slot& codes, const Slot& scales, const Arguments& in)
      : Weights(scales.size(1) * kGroup, codes.size(0)),
        words_{codes.as<const float>(in), 1, depth / kCodes},
        scales_(scales),
        in_(in) {}

  /// A code is masked where it lies in its word, so its factor is scaled down to match. After the
  /// factors of a vector of words comes what takes the codes' offset away.
  void arrange(const float* row, float* arranged) const override {
    for (int64_t first = 0; first < depth; first += kCodes * kLanes, arranged += kPitch) {
      const int64_t lanes = std::min(kLanes, (depth - first) / kCodes);
      if (lanes < kLanes) std::fill_n(arranged, kPitch, 0.0F);
      copy_matrix({row + first, 1, kCodes}, {arranged, kLanes}, kCodes, lanes);
      Floats sum{};
      UNROLLED for (int i = 0; i < kCodes; ++i) {
        const Floats x = load(arranged + i * kLanes);
        sum += x;
        if (i + 1 < kCodes) store(arranged + i * kLanes, x / static_cast<float>(1 << kBits * i));
      }
      store(arranged + kCodes * kLanes, sum * -kOffset);
    }
  }

  void times_row(const float* arranged, Range columns, float* out) const override {
    const int64_t groups = depth / kGroup, spacing = columns.size() / kStreams;
    const Matrix<float> scales{thread_scratch<GroupedWeights>(kStreams * kRun * groups + kLanes),
                               kRun * groups};
    const auto run = [&]<int64_t kColumns>(int64_t first, int64_t count) {
      widen_scales(scales_, in_, (columns.begin + first) * groups, {spacing * groups, 1}, scales,
                   kColumns, count * groups);
      for (int64_t j = first; j < first + count; ++j)
        dot<kColumns>(arranged, columns.begin + j, spacing, scales.from(0, (j - first) * groups),
                      out + j);
    };
    for (int64_t j = 0; j < spacing; j += kRun)
      run.template operator()<kStreams>(j, std::min(kRun, spacing - j));
    if (const int64_t done = kStreams * spacing; done < columns.size())
      run.template operator()<1>(done, columns.size() - done);
  }

  int64_t narrowest() const override { return kStreams; }

  void unpack(Range rows, Range columns, Matrix<float> to) const override {
    const int64_t groups = rows.size() / kGroup, count = rows.size() / kCodes;
    const Matrix<float> words{thread_scratch<GroupedWeights>((count + groups) * kStrip), kStrip};
    const Matrix<float> scales = words.from(count, 0);
    copy_matrix(words_.from(rows.begin / kCodes, columns.begin), words, count, columns.size());
    widen_scales(scales_, in_, (columns.begin * depth + rows.begin) / kGroup, {1, depth / kGroup},
                 scales, groups, columns.size());
    for (int64_t w = 0; w < count; ++w) {
      for_each_vector(columns.size(), [&](int64_t j, int64_t n) __attribute__((always_inline)) {
        const Words codes = offset_codes(load(&words(w, j), n));
        const Floats scale = load(&scales(w * kCodes / kGroup, j), n);
        UNROLLED for (int i = 0; i < kCodes; ++i)
            store(&to(w * kCodes + i, j),
                  (to_floats((Integers)(codes >> kBits * i & kMask)) - kOffset) * scale);
      });
    }
  }

 private:
  static constexpr int64_t kGroup = 32;
  static constexpr int64_t kRun = 16;        // columns whose scales are widened together
  static constexpr int kCodes = 32 / kBits;  // in a word
  static constexpr int64_t kPitch = (kCodes + 1) * kLanes;
  static constexpr uint32_t kMask = (1 << kBits) - 1;
  static constexpr float kOffset = 1 << (kBits - 1);

  /// Those of 4 bits are stored with their offset, and those of 8 with a sign.
  INLINE static Words offset_codes(Floats bits) {
    return kBits == 8 ? (Words)bits ^ 0x80808080 : (Words)bits;
  }

  template <int64_t kColumns>
  INLINE void dot(const float* arranged, int64_t column, int64_t spacing, Input scales,
                  float* out) const {
    const float* words = &words_(0, column);
    const int64_t pitch = spacing * words_.column_stride;
    Floats totals[kColumns] = {};
    for_each_vector(depth / kCodes, [&](int64_t w, int64_t n) __attribute__((always_inline)) {
      Words codes[kColumns];
      Floats sums[kColumns];
      UNROLLED for (int64_t j = 0; j < kColumns; ++j) {
        read_ahead(words + j * pitch + w);
        codes[j] = offset_codes(load(words + j * pitch + w, n));
        sums[j] = load(arranged + kCodes * kLanes);
      }
      UNROLLED for (int i = 0; i < kCodes; ++i) {
        const Floats x = load(arranged + i * kLanes);
        UNROLLED for (int64_t j = 0; j < kColumns; ++j) {
          const Words code = i + 1 < kCodes ? codes[j] & kMask << kBits * i : codes[j] >> kBits * i;
          sums[j] += x * to_floats((Integers)code);
        }
      }
      UNROLLED for (int64_t j = 0; j < kColumns; ++j) {
        const Floats next = load(&scales(j, 0) + (w * kCodes >> 5));
        const Floats scale = shuffle(next, next, [](int i) { return i * kCodes / kGroup; });
        totals[j] += sums[j] * first_lanes(scale, n, 0);
      }
      arranged += kPitch;
    });
    UNROLLED for (int64_t j = 0; j < kColumns; ++j) out[j * spacing] = sum_lanes(totals[j]);
  }

  Input words_;  ///< only for their bits
  const Slot& scales_;
  const Arguments& in_;
};

/// ATen's: a strip of columns lies row by row, with its left half in the low bits of the bytes. A
/// weight is `(code - 8) * scale + zero`.
class Int4Blocks : public Weights {
 public:
  Int4Blocks(const Slot& codes, const Slot& scales, const Arguments& in)
      : Weights(2 * codes.size(1), codes.size(0)),
        codes_(codes.as<uint8_t>(in)),
        group_(depth / scales.size(0)),
        scales_(scales),
        in_(in) {}

  /// The row is followed by the sum of each of its groups.
  void arrange(const float* row, float* arranged) const override {
    Weights::arrange(row, arranged);
    for (int64_t top = 0; top < depth; top += group_) {
      Floats sum{};
      for (int64_t i = top; i < top + group_; i += kLanes) sum += load(row + i);
      arranged[depth + top / group_] = sum_lanes(sum);
    }
  }

  void times_row(const float* row, Range columns, float* out) const override {
    for (int64_t left = columns.begin; left < columns.end; left += kStrip, out += kStrip) {
      Strip totals{};
      for (int64_t top = 0; top < depth; top += group_) {
        Strip sums[2] = {};
        for (int64_t i = top; i < top + group_; i += 4) {
          read_ahead(codes_at(i, left));
          UNROLLED for (int64_t next = 0; next < 4; ++next) {
            const Strip codes = decoded(codes_at(i + next, left));
            UNROLLED for (int v = 0; v < 4; ++v) sums[next % 2][v] += row[i + next] * codes[v];
          }
        }
        const auto [scales, shifts] = group_at(top, left);
        UNROLLED for (int v = 0; v < 4; ++v) totals[v] +=
            (sums[0][v] + sums[1][v]) * scales[v] + row[depth + top / group_] * shifts[v];
      }
      UNROLLED for (int v = 0; v < 4; ++v) store(out + v * kLanes, totals[v]);
    }
  }

  void unpack(Range rows, Range columns, Matrix<float> to) const override {
    for (int64_t top = rows.begin; top < rows.end; top += kDepthUnit) {
      const auto [scales, shifts] = group_at(top, columns.begin);
      for (int64_t i = top; i < top + kDepthUnit; ++i) {
        const Strip codes = decoded(codes_at(i, columns.begin));
        UNROLLED for (int v = 0; v < 4; ++v)
            store(&to(i - rows.begin, v * kLanes), codes[v] * scales[v] + shifts[v]);
      }
    }
  }

 private:
  using Strip = std::array<Floats, 4>;

  const uint8_t* codes_at(int64_t row, int64_t left) const {
    return codes_ + (left * depth + row * kStrip) / 2;
  }

  INLINE static Strip decoded(const uint8_t* bytes) {
    const Integers a = integers_at(bytes), b = integers_at(bytes + kLanes);
    return {to_floats(a & 15), to_floats(b & 15), to_floats(a >> 4), to_floats(b >> 4)};
  }

  /// What the codes of the row's group are multiplied by, and what is then added.
  INLINE std::array<Strip, 2> group_at(int64_t row, int64_t left) const {
    std::array<Strip, 2> group;
    with_float_type(scales_.dtype, [&]<class T>(T) {
      const T* pairs = scales_.as<T>(in_) + 2 * (row / group_ * width + left);
      UNROLLED for (int64_t v = 0; v < 4; ++v) {
        const Floats a = load(pairs + 2 * v * kLanes), b = load(pairs + (2 * v + 1) * kLanes);
        group[0][v] = shuffle(a, b, [](int i) { return 2 * i; });
        group[1][v] = shuffle(a, b, [](int i) { return 2 * i + 1; }) - 8 * group[0][v];
      }
    });
    return group;
  }

  const uint8_t* codes_;
  int64_t group_;
  const Slot& scales_;
  const Arguments& in_;
};

}  // namespace

std::unique_ptr<Weights> grouped_weights(const Slot& codes, const Slot& scales,
                                         const Arguments& in) {
  if (codes.dtype == DType::kI8) return std::make_unique<GroupedWeights<8>>(codes, scales, in);
  return std::make_unique<GroupedWeights<4>>(codes, scales, in);
}

bool reads_int4_blocks(int64_t width) {
  static auto* const capability =
      torch_symbol<std::string()>("_ZN2at18get_cpu_capabilityB5cxx11Ev");
  return kLanes >= 8 && width % kStrip == 0 && capability != nullptr &&
         capability() == (kLanes == 8 ? "AVX2" : "AVX512");
}

std::unique_ptr<Weights> int4_blocks(const Slot& codes, const Slot& scales_and_zeros,
                                     const Arguments& in) {
  return std::make_unique<Int4Blocks>(codes, scales_and_zeros, in);
}

}  // namespace lazuli::kernels::LAZULI_ISA
