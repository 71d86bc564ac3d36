// The largest or smallest elements along a dimension, and where they are.

#include "kernels/simd/rows.h"
#include "kernels/simd/site.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// A contiguous tensor, as the dimensions before one, that one, and those after it.
struct Sections {
  Sections(const Slot& x, int64_t dim)
      : length(x.size(dim)),
        inner(element_count(std::span(x.sizes).subspan((dim < 0 ? dim + x.rank() : dim) + 1))),
        outer(x.numel() / length / inner) {}

  explicit Sections(int64_t whole) : length(whole), inner(1), outer(1) {}

  int64_t length, inner, outer;
};

/// In each lane, the largest that it has been shown, and the first place of that.
struct Leaders {
  Floats values = splat(-kInfinity);
  Integers places{}, has_nan{};

  INLINE void show(Floats x, Integers at) {
    const Integers wins = x > values;
    values = wins ? x : values;
    places = wins ? at : places;
    has_nan |= x != x;
  }
};

/// The first place of the largest of `sign * x`.
INLINE int64_t leader_of_row(const float* x, int64_t length, float sign) {
  Leaders leaders;
  for_each_vector(length, [&](int64_t i, int64_t n) __attribute__((always_inline)) {
    leaders.show(first_lanes(load(x + i, n) * sign, n, -kInfinity),
                 lane_numbers() + static_cast<int32_t>(i));
  });
  if (lane_bits(leaders.has_nan) != 0) throw Declined();
  const Integers places = leaders.values == fold_lanes(leaders.values, at_least)
                              ? leaders.places
                              : Integers{} + INT32_MAX;
  int32_t first = INT32_MAX;
  UNROLLED for (int64_t lane = 0; lane < kLanes; ++lane) first = std::min(first, places[lane]);
  return first;
}

/// The largest few of a row, in order.
class Ranking {
 public:
  static constexpr int64_t kLongest = 65;

  Ranking(const float* x, int64_t length, float sign, int64_t count) : count_(count) {
    std::fill_n(values_, count, -kInfinity);
    for_each_vector(length, [&](int64_t i, int64_t n) __attribute__((always_inline)) {
      const Floats next = first_lanes(load(x + i, n) * sign, n, -kInfinity);
      for (uint32_t lanes = lane_bits(~(next <= values_[count - 1])); lanes != 0;
           lanes &= lanes - 1) {
        const int64_t at = i + std::countr_zero(lanes);
        insert(x[at] * sign, at);
      }
    });
  }

  bool has_ties() const {
    return std::adjacent_find(values_, values_ + count_) != values_ + count_;
  }
  float value(int64_t rank) const { return values_[rank]; }
  int64_t place(int64_t rank) const { return places_[rank]; }

 private:
  INLINE void insert(float value, int64_t place) {
    if (value != value) throw Declined();
    int64_t rank = count_;
    for (; rank > 0 && values_[rank - 1] < value; --rank) {
      values_[rank] = values_[rank - 1];
      places_[rank] = places_[rank - 1];
    }
    values_[rank] = value;
    places_[rank] = place;
  }

  int64_t count_;
  float values_[kLongest + 1];
  int64_t places_[kLongest + 1];
};

}  // namespace

Kernel extreme(const Site& site) {
  const bool has_values = !site.family().starts_with("arg");
  const Slot x = site.tensor("self");
  const Slot values = has_values ? site.result(0) : Slot();
  const Slot places = site.result(has_values ? 1 : 0);
  if (x.rank() == 0 || x.numel() > INT32_MAX || !are_contiguous({x, values, places})) return {};
  const Sections s = site.has("dim") ? Sections(x, site.integer("dim")) : Sections(x.numel());
  return [=, sign = site.family().ends_with("max") ? 1.0F : -1.0F](const Arguments& in) {
    const int64_t strips = ceil_div(s.inner, kLanes);
    const auto report = [&](int64_t at, const float* first, int64_t place) {
      places.as<int64_t>(in)[at] = place;
      if (values) values(in)[at] = first[place * s.inner];
    };
    in_pieces(
        s.outer * strips, 4 * s.length * std::min(s.inner, kLanes) + 32 * kLanes, [&](Range tasks) {
          for (int64_t task = tasks.begin; task < tasks.end; ++task) {
            const int64_t column = task % strips * kLanes;
            const float* first = x(in) + task / strips * s.length * s.inner + column;
            if (s.inner == 1) {
              report(task, first, leader_of_row(first, s.length, sign));
              continue;
            }
            const int64_t n = std::min(kLanes, s.inner - column);
            Leaders leaders;
            for (int32_t i = 0; i < s.length; ++i)
              leaders.show(load(first + i * s.inner, n) * sign, Integers{} + i);
            if (lane_bits(leaders.has_nan) != 0) throw Declined();
            for (int64_t lane = 0; lane < n; ++lane)
              report(task / strips * s.inner + column + lane, first + lane, leaders.places[lane]);
          }
        });
  };
}

Kernel top_k(const Site& site) {
  const Slot x = site.tensor("self");
  const Slot values = site.result(0);
  const Slot places = site.result(1);
  const int64_t k = site.integer("k");
  if (x.rank() == 0 || k >= Ranking::kLongest || site.integer("sorted") == 0 ||
      !are_contiguous({x, values, places})) {
    return {};
  }
  const Sections s(x, site.integer("dim"));
  if (s.inner != 1) return {};
  return [=, sign = site.integer("largest") != 0 ? 1.0F : -1.0F](const Arguments& in) {
    in_pieces(s.outer, 4 * s.length + 64 * k * kLanes, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        // ATen's order among equals follows from its algorithm, also at the edge of the result.
        const Ranking ranking(x(in) + row * s.length, s.length, sign, k + 1);
        if (ranking.has_ties()) throw Declined();
        for (int64_t i = 0; i < k; ++i) {
          values(in)[row * k + i] = ranking.value(i) * sign;
          places.as<int64_t>(in)[row * k + i] = ranking.place(i);
        }
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
