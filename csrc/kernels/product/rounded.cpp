#include "kernels/product/rounded.h"

#include "kernels/product/gemm.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/functions.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

constexpr int64_t kGroup = 32;
constexpr uint32_t kLowHalves = 0x0f0f0f0f;

/// The left side, in bytes. Against weights of 4 bits a row has its even elements first, and then
/// its odd ones, to meet the low and the high halves of the weights' bytes.
template <int kBits>
class RoundedRows {
 public:
  RoundedRows(Input a, int64_t m, int64_t depth)
      : groups_(depth / kGroup),
        pitch_(round_up(depth / 4 + 2 * groups_, 16) + kLanes),
        memory_(m * pitch_) {
    in_pieces(m, 8 * depth, [&](Range rows) {
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        for (int64_t g = 0; g < groups_; ++g) steps(i)[g] = step_of(&a(i, g * kGroup));
        for (int64_t g = 0; g < groups_; ++g) round(&a(i, g * kGroup), i, g);
      }
    });
  }

  /// Only for their bits. A whole vector may be read from any of them.
  float* words(int64_t row) const { return memory_.get() + row * pitch_; }
  float* odd_words(int64_t row) const { return words(row) + groups_ * kGroup / 8; }
  /// What each group's bytes are multiplied by.
  float* steps(int64_t row) const { return words(row) + groups_ * kGroup / 4; }
  /// For each group, what takes away the 8 that was added to weights of 4 bits.
  float* offsets(int64_t row) const { return steps(row) + groups_; }

 private:
  /// It is NaN if an element is not finite. By its bits, a NaN is larger than any number.
  INLINE static float step_of(const float* x) {
    const auto larger = [](Floats a, Floats b) {
      const Integers i = bits(a), j = bits(b);
      return from_bits(i > j ? i : j);
    };
    Floats sizes{};
    UNROLLED for (int64_t k = 0; k < kGroup; k += kLanes) sizes = larger(abs(load(x + k)), sizes);
    const float size = fold_lanes(sizes, larger);
    return size * (1.0F / 127) + size * 0;
  }

  INLINE void round(const float* x, int64_t row, int64_t group) const {
    constexpr float kRounder = 0x1.8p23F;
    const float step = steps(row)[group];
    const auto codes_at = [&](int64_t k) {
      if (!(step > 0)) return Floats{};
      return at_most(at_least(load(x + k) / step + kRounder - kRounder, splat(-127)), splat(127));
    };
    Floats sums{};
    const auto put_codes = [](float* to, int64_t k, Floats codes) {
      put_bytes(reinterpret_cast<int8_t*>(to) + k, __builtin_convertvector(codes, Integers));
    };
    UNROLLED for (int64_t k = 0; k < kGroup; k += 2 * kLanes) {
      const Floats a = codes_at(k), b = codes_at(k + kLanes);
      const int64_t place = group * kGroup + k;
      if constexpr (kBits == 8) {
        put_codes(words(row), place, a);
        put_codes(words(row), place + kLanes, b);
      } else {
        put_codes(words(row), place / 2, shuffle(a, b, [](int i) { return 2 * i; }));
        put_codes(odd_words(row), place / 2, shuffle(a, b, [](int i) { return 2 * i + 1; }));
        sums += a + b;
      }
    }
    if constexpr (kBits == 4) offsets(row)[group] = -8 * sum_lanes(sums);
  }

  int64_t groups_, pitch_;
  Scratch memory_;
};

template <int kBits>
class RoundedProduct {
 public:
  RoundedProduct(Input a, int64_t m, const Slot& codes, const Slot& scales, const Arguments& in)
      : m_(m),
        width_(codes.size(0)),
        groups_(scales.size(1)),
        a_(a, m, groups_ * kGroup),
        words_{codes.as<const float>(in), 1, groups_ * kWords},
        scales_{scales.as<const Float16>(in), 1, groups_} {}

  void run(const Finish& finish) const {
    const int64_t depth = groups_ * kGroup;
    if (m_ <= kFewRows) {
      return by_columns(
          m_, width_, depth, kStreams, finish, [&](Range columns, Matrix<float> sums) {
            row_by_row(m_, columns, kStreams, sums, std::bind_front(&RoundedProduct::dots, this));
          });
    }
    by_blocks(m_, width_, depth, finish,
              [&](Range rows, Range columns, Matrix<float> sums) { block(rows, columns, sums); });
  }

 private:
  static constexpr int kWords = kGroup * kBits / 32;                    // of a group of weights
  static constexpr int kFours = kGroup / 4;                             // of a group of bytes
  static constexpr int kRows = 4, kVectors = kTileColumns / kLanes;     // of a tile
  static constexpr int64_t kLayer = 20 * 1024 / kGroup / kTileColumns;  // groups in the L1 cache

  void dots(int64_t row, Range columns, float* out) const {
    const int64_t spacing = columns.size() / kStreams;
    for (int64_t j = 0; j < spacing; ++j) dot<kStreams>(row, columns.begin + j, spacing, out + j);
    for (int64_t j = kStreams * spacing; j < columns.size(); ++j)
      dot<1>(row, columns.begin + j, 0, out + j);
  }

  /// A partial load is slow, so this goes on into the next column where there is one.
  INLINE Floats scales_at(int64_t group, int64_t column, int64_t count) const {
    const Float16* first = &scales_(group, column);
    __builtin_prefetch(first + 64);
    const bool has_room = column * groups_ + group + kLanes <= width_ * groups_;
    return has_room ? first_lanes(load(first), count, 0) : load(first, count);
  }

  /// A lane takes a word of a column's weights.
  template <int64_t kColumns>
  INLINE void dot(int64_t row, int64_t column, int64_t spacing, float* out) const {
    const float *even = a_.words(row), *odd = a_.odd_words(row), *weights = &words_(0, column);
    const int64_t pitch = spacing * words_.column_stride;
    Floats totals[kColumns] = {};
    for_each_vector(groups_, [&](int64_t group, int64_t count) __attribute__((always_inline)) {
      Floats scales[kColumns];
      UNROLLED for (int64_t j = 0; j < kColumns; ++j) {
        scales[j] =
            scales_at(group, column + j * spacing, count) * load(a_.steps(row) + group, count);
        if constexpr (kBits == 4) {
          totals[j] += scales[j] * load(a_.offsets(row) + group, count);
          // Each scale goes to the four lanes of its group, within which shuffles are cheap.
          scales[j] =
              shuffle(scales[j], scales[j], [](int i) { return i % 4 * kLanes / 4 + i / 4; });
        }
      }
      const auto add = [&]<int kVector>() __attribute__((always_inline)) {
        const int64_t w = group * kWords + kVector * kLanes, n = count * kWords - kVector * kLanes;
        if (n <= 0) return;
        UNROLLED for (int64_t j = 0; j < kColumns; ++j) {
          if (kVector * kLanes % 16 == 0) read_ahead(weights + j * pitch + w);
          const auto codes = (Words)load(weights + j * pitch + w, n);
          const Integers sums =
              kBits == 8 ? multiply_fours(codes, (Words)load(even + w))
                         : add_pairs(multiply_pairs(codes & kLowHalves, (Words)load(even + w)) +
                                     multiply_pairs(codes >> 4 & kLowHalves, (Words)load(odd + w)));
          totals[j] += to_floats(sums) * shuffle(scales[j], scales[j], [](int i) {
                         return kBits == 4 ? i / 4 * 4 + kVector : (kVector * kLanes + i) / kWords;
                       });
        }
      };
      [&]<int... kVector>(std::integer_sequence<int, kVector...>) __attribute__((always_inline)) {
        (add.template operator()<kVector>(), ...);
      }(std::make_integer_sequence<int, kWords>());
    });
    UNROLLED for (int64_t j = 0; j < kColumns; ++j) out[j * spacing] = sum_lanes(totals[j]);
  }

  void block(Range rows, Range columns, Matrix<float> sums) const {
    const Matrix<float> panel{thread_scratch<RoundedProduct>(kLayer * (kFours + 1) * kTileColumns),
                              kTileColumns};
    const Matrix<float> scales = panel.from(kLayer * kFours, 0);
    Range{0, groups_}.for_each_piece(kLayer, 1, [&](Range groups) {
      for (int64_t left = columns.begin; left < columns.end; left += kTileColumns) {
        unpack(groups, {left, std::min(left + kTileColumns, columns.end)}, panel, scales);
        for (int64_t top = rows.begin; top < rows.end; top += kRows) {
          tile({top, std::min(top + kRows, rows.end)}, groups, panel, scales,
               sums.from(top - rows.begin, left - columns.begin));
        }
      }
    });
  }

  /// A lane gets four bytes of its column. At 4 bits, rows of even and odd weights take turns.
  void unpack(Range groups, Range columns, Matrix<float> panel, Matrix<float> scales) const {
    const int64_t count = groups.size() * kWords;
    if (columns.size() < kTileColumns) std::fill_n(scales.data, groups.size() * kTileColumns, 0.0F);
    convert_matrix(scales_.from(groups.begin, columns.begin), scales, groups.size(),
                   columns.size());
    copy_matrix(words_.from(groups.begin * kWords, columns.begin),
                {panel.data, kTileColumns * kFours / kWords}, count, columns.size());
    if constexpr (kBits == 4) {
      for (int64_t w = 0; w < count; ++w) {
        UNROLLED for (int64_t j = 0; j < kTileColumns; j += kLanes) {
          const auto codes = (Words)load(&panel(2 * w, j));
          store(&panel(2 * w, j), (Floats)(codes & kLowHalves));
          store(&panel(2 * w + 1, j), (Floats)(codes >> 4 & kLowHalves));
        }
      }
    }
  }

  /// At 4 bits a whole group's sums fit in 16 bits.
  [[gnu::noinline]] void tile(Range rows, Range groups, Input panel, Input scales,
                              Matrix<float> sums) const {
    Floats totals[kRows][kVectors] = {};
    int64_t row_of[kRows];
    UNROLLED for (int i = 0; i < kRows; ++i) row_of[i] = std::min(rows.begin + i, rows.end - 1);
    for (int64_t g = 0; g < groups.size(); ++g) {
      const int64_t group = groups.begin + g;
      std::conditional_t<kBits == 8, Integers, Shorts> parts[kRows][kVectors] = {};
      UNROLLED for (int k = 0; k < kFours; ++k) {
        UNROLLED for (int i = 0; i < kRows; ++i) {
          const float* words = kBits == 4 && k % 2 ? a_.odd_words(row_of[i]) : a_.words(row_of[i]);
          uint32_t word = 0;
          std::memcpy(&word, words + group * kWords + k * kWords / kFours, sizeof word);
          UNROLLED for (int v = 0; v < kVectors; ++v) {
            const auto codes =
                (Words)load(panel.data + (g * kFours + k) * kTileColumns + v * kLanes);
            if constexpr (kBits == 8) {
              parts[i][v] += multiply_fours(codes, Words{} + word);
            } else {
              parts[i][v] += multiply_pairs(codes, Words{} + word);
            }
            parts[i][v] = settled(parts[i][v]);
          }
        }
      }
      UNROLLED for (int i = 0; i < kRows; ++i) {
        UNROLLED for (int v = 0; v < kVectors; ++v) {
          const Floats scale = load(&scales(g, 0) + v * kLanes) * a_.steps(row_of[i])[group];
          if constexpr (kBits == 8) {
            totals[i][v] += to_floats(parts[i][v]) * scale;
          } else {
            totals[i][v] +=
                (to_floats(add_pairs(parts[i][v])) + a_.offsets(row_of[i])[group]) * scale;
          }
        }
      }
    }
    for (int64_t i = 0; i < rows.size(); ++i) {
      UNROLLED for (int v = 0; v < kVectors; ++v) {
        float* to = &sums(i, v * kLanes);
        store(to, groups.begin == 0 ? totals[i][v] : totals[i][v] + load(to));
      }
    }
  }

  int64_t m_, width_, groups_;
  RoundedRows<kBits> a_;
  Input words_;  ///< only for their bits
  Matrix<const Float16> scales_;
};

}  // namespace

void multiply_rounded(Input a, int64_t m, const Slot& codes, const Slot& scales,
                      const Arguments& in, const Finish& finish) {
  codes.dtype == DType::kI8 ? RoundedProduct<8>(a, m, codes, scales, in).run(finish)
                            : RoundedProduct<4>(a, m, codes, scales, in).run(finish);
}

}  // namespace lazuli::kernels::LAZULI_ISA
