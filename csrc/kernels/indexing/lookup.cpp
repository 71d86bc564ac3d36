#include "kernels/indexing/lookup.h"

#include <stdexcept>

namespace lazuli::kernels::LAZULI_ISA {

void Lookup::Place::advance(const Place& strides, int64_t steps) {
  tensor += strides.tensor * steps;
  table += strides.table * steps;
  UNROLLED for (size_t i = 0; i < kMostIndices; ++i) indices[i] += strides.indices[i] * steps;
}

Lookup::Lookup(const Layout& table, const Shape& sizes, const Shape& strides) : table_(table) {
  for (size_t d = 0; d < sizes.size(); ++d) axes_.push_back({sizes[d], {.tensor = strides[d]}});
}

void Lookup::follow(int64_t dim, int64_t axis) { axes_[axis].strides.table = table_.strides[dim]; }

bool Lookup::pick(int64_t dim, const Slot& index, int64_t first_axis, bool wraps) {
  if (indices_.size() == kMostIndices || index.dtype != DType::kI64) return false;
  for (int64_t d = 0; d < index.rank(); ++d) {
    if (index.sizes[d] > 1)
      axes_[first_axis + d].strides.indices[indices_.size()] = index.strides[d];
  }
  indices_.push_back({index.index, table_.sizes[dim], table_.strides[dim], wraps});
  return true;
}

void Lookup::finish() {
  std::vector<Axis> joined;
  for (const Axis& axis : axes_) {
    if (axis.size == 1) continue;
    Place whole;
    whole.advance(axis.strides, axis.size);
    if (!joined.empty() && joined.back().strides == whole) {
      joined.back() = {joined.back().size * axis.size, axis.strides};
    } else {
      joined.push_back(axis);
    }
  }
  // Along a line, no index moves.
  if (joined.empty() || joined.back().strides.indices != Place().indices) joined.push_back({1, {}});
  if (joined.size() == 1) joined.insert(joined.begin(), {1, {}});
  axes_ = std::move(joined);
}

INLINE int64_t Lookup::Index::position(int64_t index) const {
  if (index < 0 && wraps) index += size;
  if (index < 0 || index >= size) throw std::out_of_range("An index is out of range.");
  return index * stride;
}

INLINE int64_t Lookup::picked(const Arguments& in, const Place& at) const {
  int64_t position = 0;
  for (size_t i = 0; i < indices_.size(); ++i)
    position += indices_[i].position(
        static_cast<const int64_t*>(in.tensors[indices_[i].slot])[at.indices[i]]);
  return position;
}

/// Calls `visit(place, count)` for lines that follow each other along one axis.
template <class Visit>
INLINE void Lookup::for_each_run(Range lines, Visit visit) const {
  const int64_t length = axes_.end()[-2].size;
  for (int64_t line = lines.begin; line < lines.end;) {
    Place at;
    int64_t rest = line;
    for (int64_t d = std::ssize(axes_) - 2; d >= 0; rest /= axes_[d--].size)
      at.advance(axes_[d].strides, rest % axes_[d].size);
    const int64_t count = std::min(length - line % length, lines.end - line);
    visit(at, count);
    line += count;
  }
}

/// `combine(old, update)` takes elements or vectors.
template <class T, class Combine>
void Lookup::run_as(const Arguments& in, T* table, T* tensor, bool is_read, Combine combine) const {
  const Axis line = axes_.back();
  int64_t lines = 1;
  for (size_t d = 0; d + 1 < axes_.size(); ++d) lines *= axes_[d].size;
  const int64_t to_stride = is_read ? line.strides.tensor : line.strides.table;
  const int64_t from_stride = is_read ? line.strides.table : line.strides.tensor;
  const int64_t in_vectors =
      to_stride == 1 && from_stride == 1 ? line.size / kLanesOf<T> * kLanesOf<T> : 0;
  const Place step = axes_.end()[-2].strides;
  const auto by_elements = [&](const Place& at, int64_t count) {
    const Index index = indices_[0];
    const int64_t* next = static_cast<const int64_t*>(in.tensors[index.slot]) + at.indices[0];
    const Place by = step;
    T *row = table + at.table, *element = tensor + at.tensor;
    const auto each = [&](auto update) __attribute__((always_inline)) {
      for (; count > 0; --count, next += by.indices[0], row += by.table, element += by.tensor)
        update(row[index.position(*next)]);
    };
    is_read ? each([&](const T& entry) { *element = entry; })
            : each([&](T& entry) { entry = combine(entry, *element); });
  };
  const auto work = [&](Range mine, Range owned) {
    // Single elements are never shared out by what they pick.
    if (line.size == 1 && indices_.size() == 1) return for_each_run(mine, by_elements);
    for_each_run(mine, [&](Place at, int64_t count) __attribute__((always_inline)) {
      for (; count > 0; --count, at.advance(step, 1)) {
        const int64_t position = picked(in, at);
        if (position < owned.begin || position >= owned.end) continue;
        T* const entry = table + position + at.table;
        T* const to = is_read ? tensor + at.tensor : entry;
        const T* const from = is_read ? entry : tensor + at.tensor;
        int64_t i = 0;
        for (; i < in_vectors; i += kLanesOf<T>)
          put(to + i, combine(vector_at(to + i), vector_at(from + i)));
        for (; i < line.size; ++i)
          to[i * to_stride] = combine(to[i * to_stride], from[i * from_stride]);
      }
    });
  };

  const Range everywhere{0, table_.span()};
  const int64_t operations = 8 * line.size + 4 * kLanes;
  if (is_read) return in_pieces(lines, operations, [&](Range mine) { work(mine, everywhere); });
  // Threads must not write the same element. They share out a dimension of the table.
  if (axes_[0].strides.table != 0) {
    const int64_t each = lines / axes_[0].size;
    return in_pieces(axes_[0].size, each * operations,
                     [&](Range mine) { work({mine.begin * each, mine.end * each}, everywhere); });
  }
  int64_t reach = 1;
  for (const Index& index : indices_) reach += (index.size - 1) * index.stride;
  const int64_t threads = std::min(threads_for(lines * operations), ceil_div(line.size, 16));
  run_in_parallel(threads, [&](int64_t i) { work({0, lines}, Range{0, reach}.piece(i, threads)); });
}

void Lookup::run(Mode mode, const Arguments& in, void* table, void* tensor, double scale) const {
  const auto overwrite = [](auto /*old*/, auto x) { return x; };
  if (table_.item_size == 2) {
    return run_as(in, static_cast<uint16_t*>(table), static_cast<uint16_t*>(tensor),
                  mode == Mode::kRead, overwrite);
  }
  const auto run_typed = [&]<class T>(T factor) {
    const auto with = [&](auto combine) {
      run_as(in, static_cast<T*>(table), static_cast<T*>(tensor), mode == Mode::kRead, combine);
    };
    switch (mode) {
      case Mode::kAdd:
        return with([factor](auto old, auto x) { return old + factor * x; });
      case Mode::kMaximum:
        return with([](auto old, auto x) { return x != x ? x : old < x ? x : old; });
      case Mode::kMinimum:
        return with([](auto old, auto x) { return x != x ? x : x < old ? x : old; });
      default:
        return with(overwrite);
    }
  };
  // A copy keeps the bits of any element.
  table_.item_size == 4 ? run_typed(static_cast<float>(scale)) : run_typed(scale);
}

}  // namespace lazuli::kernels::LAZULI_ISA
