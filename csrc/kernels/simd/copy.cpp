#include "kernels/simd/copy.h"

#include <vector>

#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// At most one vector each way, from contiguous columns to contiguous rows.
template <class From, class To>
INLINE void transpose_block(Matrix<const From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  Floats v[kLanes];
  UNROLLED for (int64_t j = 0; j < kLanes; ++j) {
    v[j] = j < columns ? load(from.data + j * from.column_stride, rows) : Floats{};
  }
  // Interleaving the two halves moves one bit of the row's number into the column's.
  UNROLLED for (int64_t round = 1; round < kLanes; round *= 2) {
    Floats next[kLanes];
    UNROLLED for (int64_t j = 0; j < kLanes / 2; ++j) {
      const Floats a = v[j];
      const Floats b = v[j + kLanes / 2];
      next[2 * j] = shuffle(a, b, [](int i) { return i / 2 + i % 2 * kLanes; });
      next[2 * j + 1] = shuffle(a, b, [](int i) { return (i + kLanes) / 2 + i % 2 * kLanes; });
    }
    UNROLLED for (int64_t j = 0; j < kLanes; ++j) v[j] = next[j];
  }
  UNROLLED for (int64_t i = 0; i < kLanes; ++i) {
    if (i < rows) store(to.data + i * to.row_stride, v[i], columns);
  }
}

template <class From, class To>
void transpose(Matrix<const From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  constexpr int64_t kStrip = 64;
  for (int64_t top = 0; top < rows; top += kStrip) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      for (int64_t i = top; i < std::min(top + kStrip, rows); i += kLanes) {
        if (i + kLanes <= rows && j + kLanes <= columns) {
          transpose_block(from.from(i, j), to.from(i, j), kLanes, kLanes);
        } else {
          transpose_block(from.from(i, j), to.from(i, j), rows - i, columns - j);
        }
      }
    }
  }
}

struct Axis {
  int64_t size = 1, from = 0, to = 0;
};

/// The dimensions as the destination has them, innermost first, and merged where both allow it.
std::vector<Axis> merged_axes(Extents sizes, Extents from, Extents to) {
  std::vector<Axis> all;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] != 1) all.push_back({sizes[d], from[d], to[d]});
  }
  std::ranges::sort(all, {}, &Axis::to);
  std::vector<Axis> axes;
  for (const Axis& axis : all) {
    if (!axes.empty() && axis.from == axes.back().from * axes.back().size &&
        axis.to == axes.back().to * axes.back().size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  axes.resize(std::max<size_t>(axes.size(), 2));
  return axes;
}

template <class From, class To>
void move_matrix(Matrix<const From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  if (to.column_stride == 1 && from.column_stride != 1 && from.row_stride == 1) {
    return transpose(from, to, rows, columns);
  }
  for (int64_t i = 0; i < rows; ++i) {
    if (to.column_stride == 1 && from.column_stride == 1) {
      const From* source = &from(i, 0);
      To* target = &to(i, 0);
      for_each_vector(columns,
                      [&](int64_t j, int64_t n) { store(target + j, load(source + j, n), n); });
    } else {
      for (int64_t j = 0; j < columns; ++j) to(i, j) = element_as<To>(from(i, j));
    }
  }
}

template <class From, class To>
void move_tensor(Extents sizes, const From* from, Extents from_strides, To* to,
                 Extents to_strides) {
  std::vector<Axis> axes = merged_axes(sizes, from_strides, to_strides);
  // Matrices span the innermost dimension of each side.
  const auto inner = std::ranges::find(axes.begin() + 1, axes.end(), 1, &Axis::from);
  if (inner != axes.end()) std::iter_swap(axes.begin() + 1, inner);
  const Axis columns = axes[0];
  const Axis rows = axes[1];
  const bool by_rows = rows.size > columns.size;
  const int64_t length = by_rows ? rows.size : columns.size;
  const int64_t across = by_rows ? columns.size : rows.size;
  const int64_t strip = std::min(round_up(ceil_div(8192, across), 64), length);
  const int64_t strips = ceil_div(length, strip);
  const int64_t matrices = element_count(sizes) / (length * across);
  in_pieces(matrices * strips, 4 * strip * across, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      Matrix<const From> source{from, rows.from, columns.from};
      Matrix<To> target{to, rows.to, columns.to};
      int64_t rest = task / strips;
      for (const Axis& axis : std::span(axes).subspan(2)) {
        source.data += rest % axis.size * axis.from;
        target.data += rest % axis.size * axis.to;
        rest /= axis.size;
      }
      const int64_t first = task % strips * strip;
      const int64_t count = std::min(strip, length - first);
      if (by_rows) {
        move_matrix(source.from(first, 0), target.from(first, 0), count, across);
      } else {
        move_matrix(source.from(0, first), target.from(0, first), across, count);
      }
    }
  });
}

}  // namespace

void copy_matrix(Input from, Matrix<float> to, int64_t rows, int64_t columns) {
  move_matrix(from, to, rows, columns);
}

template <class From, class To>
void convert_matrix(Matrix<const From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  move_matrix(from, to, rows, columns);
}

template void convert_matrix(Input, Matrix<float>, int64_t, int64_t);
template void convert_matrix(Input, Matrix<BFloat16>, int64_t, int64_t);
template void convert_matrix(Input, Matrix<Float16>, int64_t, int64_t);
template void convert_matrix(Matrix<const BFloat16>, Matrix<float>, int64_t, int64_t);
template void convert_matrix(Matrix<const Float16>, Matrix<float>, int64_t, int64_t);
template void convert_matrix(Matrix<const int8_t>, Matrix<float>, int64_t, int64_t);

void copy_tensor(Extents sizes, const float* from, Extents from_strides, float* to,
                 Extents to_strides) {
  move_tensor(sizes, from, from_strides, to, to_strides);
}

void convert_elements(const Layout& layout, const void* from, DType dtype, void* to,
                      Extents to_strides) {
  const auto move = [&]<class From, class To>(From, To) {
    move_tensor(layout.sizes, static_cast<const From*>(from), layout.strides, static_cast<To*>(to),
                to_strides);
  };
  if (layout.dtype == DType::kI8) return move(int8_t{}, float{});
  if (dtype == DType::kF32) return with_float_type(layout.dtype, [&](auto x) { move(x, float{}); });
  with_float_type(dtype, [&](auto x) { move(float{}, x); });
}

void copy_elements(const Layout& layout, const void* from, void* to, Extents to_strides) {
  if (layout.item_size == 2) {  // Any bits survive the way through float32.
    return move_tensor(layout.sizes, static_cast<const BFloat16*>(from), layout.strides,
                       static_cast<BFloat16*>(to), to_strides);
  }
  const int64_t words = layout.item_size / 4;
  if (words == 1) {
    return copy_tensor(layout.sizes, static_cast<const float*>(from), layout.strides,
                       static_cast<float*>(to), to_strides);
  }
  const auto in_words = [&](Extents strides) {
    Shape scaled(strides.begin(), strides.end());
    for (int64_t& stride : scaled) stride *= words;
    scaled.push_back(1);
    return scaled;
  };
  Shape sizes = layout.sizes;
  sizes.push_back(words);
  copy_tensor(sizes, static_cast<const float*>(from), in_words(layout.strides),
              static_cast<float*>(to), in_words(to_strides));
}

}  // namespace lazuli::kernels::LAZULI_ISA
