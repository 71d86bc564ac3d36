#include "kernels/loop/walk.h"

#include <span>

#include "kernels/simd/halves.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// The type of the term that an element becomes. A bool is read as a byte.
template <class Element>
using TermOf =
    std::conditional_t<std::is_same_v<Element, bool> || Half<Element>, float,
                       std::conditional_t<std::is_integral_v<Element>, int64_t, Element>>;

template <class Element>
INLINE TermOf<Element> term_at(const Element* x) {
  if constexpr (std::is_same_v<Element, bool>) {
    return *reinterpret_cast<const uint8_t*>(x) != 0 ? 1.0F : 0.0F;
  } else {
    return element_as<TermOf<Element>>(*x);
  }
}

/// It may spill into the next run, or into the gap after the slot.
template <class Element>
INLINE void read_run(const Element* from, int64_t stride, int64_t length, TermOf<Element>* out) {
  if (stride == 0) return spread(term_at(from), length, out);
  if (stride != 1) {
    for (int64_t i = 0; i < length; ++i) out[i] = term_at(from + i * stride);
  } else if constexpr (std::is_same_v<Element, TermOf<Element>>) {
    const int64_t words = length * (kLanes / kLanesOf<Element>);
    for (int64_t i = 0; i < words; i += kLanes) {
      store(reinterpret_cast<float*>(out) + i,
            load(reinterpret_cast<const float*>(from) + i, words - i));
    }
  } else if constexpr (Half<Element>) {
    for_each_vector(length, [=](int64_t i, int64_t n) { store(out + i, load(from + i, n)); });
  } else {
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) out[i] = term_at(from + i);
  }
}

template <class T>
INLINE T wrapping_sum(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return a + b;
  }
}

}  // namespace

Walk::Walk(const Shape& sizes, const Loop::Access& access)
    : dtype_(access.dtype),
      item_size_(byte_size(dtype_)),
      padding_(access.padding),
      is_padded_(!access.low.empty()) {
  if (access.value == kNone) first_position_ = access.shift;
  for (int64_t d = std::ssize(sizes) - 1; d >= 0; --d) {
    const bool continues =
        !axes_.empty() && access.strides[d] == axes_.back().stride * axes_.back().size;
    if (is_padded_) {
      axes_.push_back({sizes[d], access.strides[d], access.low[d], access.high[d]});
    } else if (continues) {
      axes_.back().size *= sizes[d];
    } else {
      axes_.push_back({sizes[d], access.strides[d]});
    }
  }
  note_directness();
}

void Walk::note_directness() {
  is_direct_ =
      term_type(dtype_) == dtype_ && !is_padded_ && !first_position_ && axes_[0].stride == 1;
}

bool Walk::take_rows(int64_t row) {
  if (is_padded_ || axes_[0].stride != 0 || axes_[0].size % row != 0) return false;
  axes_[0].size /= row;
  if (axes_[0].size == 1 && axes_.size() > 1) axes_.erase(axes_.begin());
  note_directness();
  return true;
}

int64_t Walk::period() const {
  int64_t period = axes_.back().stride == 0 && !is_padded_ ? 1 : 0;
  for (size_t d = 0; d + 1 < axes_.size(); ++d) period *= axes_[d].size;
  return period;
}

int64_t Walk::span() const {
  int64_t span = 1;
  for (const Axis& axis : axes_) span += (axis.size - 1) * axis.stride;
  return span;
}

template <class Visit>
INLINE void Walk::with_element_type(Visit visit) const {
  switch (dtype_) {
    case DType::kBool:
      return visit(bool{});
    case DType::kU8:
      return visit(uint8_t{});
    case DType::kI8:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kBF16:
      return visit(BFloat16{});
    case DType::kF16:
      return visit(Float16{});
    default:
      return with_type(dtype_, visit);
  }
}

/// Calls `visit(index within the range, position, length)` along the innermost axis.
template <class Visit>
INLINE void Walk::for_each_run(Range range, Visit visit) const {
  const Axis inner = axes_[0];
  const Axis outer = axes_.size() > 1 ? axes_[1] : Axis{1, 0};
  int64_t skipped = range.begin;
  int64_t row = 0;
  int64_t first = 0;
  if (range.begin >= inner.size) {
    skipped = range.begin % inner.size;
    row = range.begin / inner.size % outer.size;
    first = position(range.begin - skipped);
  }
  for (int64_t done = 0;;) {
    const int64_t length = std::min(inner.size - skipped, range.size() - done);
    visit(done, first + skipped * inner.stride, length);
    done += length;
    if (done == range.size()) return;
    skipped = 0;
    first += outer.stride;
    if (++row == outer.size) {
      row = 0;
      first = position(range.begin + done);
    }
  }
}

/// `read(position, length, out)` reads a run, or a part of one.
template <class T, class Read>
INLINE Values Walk::gather(Range range, T* out, Read read) const {
  if (is_padded_) {
    gather_padded(range, out, read);
  } else if (axes_[0].stride == 0 && is_one_run(range)) {
    read(position(range.begin), kChunk, out);
    return {out, 0};
  } else {
    for_each_run(range, [&](int64_t index, int64_t at, int64_t length)
                            __attribute__((always_inline)) { read(at, length, out + index); });
  }
  // Stale lanes would be computed with, and might be slow denormals.
  spread(T{1}, round_up(range.size(), kChunk) - range.size(), out + range.size());
  return {out, kChunk};
}

template <class T, class Read>
INLINE void Walk::gather_padded(Range range, T* out, Read read) const {
  const Axis inner = axes_[0];
  const T padding = constant_from<T>(padding_);
  int64_t row = range.begin / inner.size;
  for (int64_t first = row * inner.size - range.begin; first < range.size();
       first += inner.size, ++row) {
    int64_t at = -first * inner.stride;  // of out[0], were it in this row
    bool is_inside = true;
    int64_t rest = row;
    for (const Axis& axis : std::span(axes_).subspan(1)) {
      const int64_t index = rest < axis.size ? std::exchange(rest, 0)
                                             : std::exchange(rest, rest / axis.size) % axis.size;
      is_inside = is_inside && index >= axis.low && index < axis.high;
      at += index * axis.stride;
    }
    const auto within = [&](int64_t i) { return std::clamp<int64_t>(first + i, 0, range.size()); };
    const int64_t low = within(inner.low);
    const int64_t high = is_inside ? within(inner.high) : low;
    spread(padding, low - within(0), out + within(0));
    if (high > low) read(at + low * inner.stride, high - low, out + low);
    spread(padding, within(inner.size) - high, out + high);
  }
}

Values Walk::load(const void* data, Range range, void* out) const {
  const int64_t stride = axes_[0].stride;
  if (first_position_) {
    return gather(range, static_cast<int64_t*>(out), [&](int64_t at, int64_t length, int64_t* to) {
      const int64_t first = *first_position_ + at;
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) to[i] = first + i * stride;
    });
  }
  Values values{};
  with_element_type([&]<class Element>(Element) {
    const auto* from = static_cast<const Element*>(data);
    values =
        gather(range, static_cast<TermOf<Element>*>(out),
               [=](int64_t at, int64_t length, TermOf<Element>* to)
                   __attribute__((always_inline)) { read_run(from + at, stride, length, to); });
  });
  return values;
}

void Walk::store(void* data, Range range, const void* values) const {
  const int64_t stride = axes_[0].stride;
  with_element_type([&]<class Element>(Element) {
    for_each_run(range, [=](int64_t index, int64_t at, int64_t length) {
      const auto* from = static_cast<const TermOf<Element>*>(values) + index;
      Element* to = static_cast<Element*>(data) + at;
      if (stride != 1 || length < kLanesOf<TermOf<Element>>) {
        for (int64_t i = 0; i < length; ++i) to[i * stride] = element_as<Element>(from[i]);
      } else if constexpr (Half<Element>) {
        for_each_vector(length, [=](int64_t i, int64_t n) {
          LAZULI_ISA::store(to + i, LAZULI_ISA::load(from + i, n), n);
        });
      } else if constexpr (std::is_same_v<Element, TermOf<Element>>) {
        // The last vector overlaps the one before. A masked store is slow on some CPUs.
        const int64_t last = length - kLanesOf<Element>;
        for (int64_t i = 0; i < last; i += kLanesOf<Element>) put(to + i, vector_at(from + i));
        put(to + last, vector_at(from + last));
      } else {
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) to[i] = static_cast<Element>(from[i]);
      }
    });
  });
}

void Walk::add_to(void* sums, Range range, const void* values) const {
  const int64_t stride = axes_[0].stride;
  with_type(math_type(dtype_), [&]<class T>(T) {
    for_each_run(range,
                 [=](int64_t index, int64_t at, int64_t length) __attribute__((always_inline)) {
                   const T* from = static_cast<const T*>(values) + index;
                   T* to = static_cast<T*>(sums) + at;
                   if (stride == 0) {
                     *to = wrapping_sum(*to, sum_of(from, length));
                     return;
                   }
                   int64_t i = 0;
                   for (; std::is_floating_point_v<T> && stride == 1 && i + kLanesOf<T> <= length;
                        i += kLanesOf<T>)
                     put(to + i, vector_at(to + i) + vector_at(from + i));
                   for (; i < length; ++i) to[i * stride] = wrapping_sum(to[i * stride], from[i]);
                 });
  });
}

}  // namespace lazuli::kernels::LAZULI_ISA
