#pragma once

#include <vector>

#include "kernels/loop/values.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {

/// Where an access finds the elements of a range of indices.
class Walk {
 public:
  Walk(const Shape& sizes, const Loop::Access& access);

  /// If it stands still along each row of this length, its indices count rows from now on.
  bool take_rows(int64_t row);

  /// After how many indices it repeats; 0 if it never does.
  int64_t period() const;
  int64_t span() const;
  DType dtype() const { return dtype_; }

  /// The range's memory if that is whole chunks of contiguous terms; else null.
  INLINE void* in_place(void* data, Range range) const {
    if (!is_direct_ || range.size() % kChunk != 0) return nullptr;
    if (axes_.size() == 1) return static_cast<char*>(data) + range.begin * item_size_;
    return is_one_run(range) ? static_cast<char*>(data) + position(range.begin) * item_size_
                             : nullptr;
  }

  /// `out` has room for whole chunks, and a vector more.
  Values load(const void* data, Range range, void* out) const;
  void store(void* data, Range range, const void* values) const;
  void add_to(void* sums, Range range, const void* values) const;

 private:
  struct Axis {
    int64_t size, stride;
    int64_t low = 0, high = 0;  ///< what is not padding, if there is any
  };

  template <class T, class Read>
  Values gather(Range range, T* out, Read read) const;
  template <class T, class Read>
  void gather_padded(Range range, T* out, Read read) const;
  template <class Visit>
  void with_element_type(Visit visit) const;
  template <class Visit>
  void for_each_run(Range range, Visit visit) const;

  bool is_one_run(Range range) const {
    return range.begin % axes_[0].size + range.size() <= axes_[0].size;
  }

  int64_t position(int64_t index) const {
    int64_t at = 0;
    for (size_t d = 0; d + 1 < axes_.size(); index /= axes_[d++].size)
      at += index % axes_[d].size * axes_[d].stride;
    return at + index * axes_.back().stride;
  }

  void note_directness();

  std::vector<Axis> axes_;  ///< innermost first
  DType dtype_;
  int64_t item_size_, padding_;
  bool is_padded_;
  std::optional<int64_t> first_position_;  ///< if it gives positions, and has no memory
  bool is_direct_ = false;
};

}  // namespace lazuli::kernels::LAZULI_ISA
