#pragma once

#include <vector>

#include "kernels/simd/site.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {

/// Pairs each element of a tensor with one of a table, where index tensors say. All gathers and
/// scatters are this, with different strides.
class Lookup {
 public:
  enum class Mode : uint8_t { kRead, kWrite, kAdd, kMaximum, kMinimum };

  /// The table is `table`, and the tensor has these sizes and strides.
  Lookup(const Layout& table, const Shape& sizes, const Shape& strides);

  /// The table's dimension `dim` goes along the tensor's dimension `axis`.
  void follow(int64_t dim, int64_t axis);

  /// `index` picks along the table's dimension `dim`. Its own dimensions go along the tensor's from
  /// `first_axis` on. With `wraps`, a negative one counts from the end. False if there are too
  /// many.
  bool pick(int64_t dim, const Slot& index, int64_t first_axis, bool wraps);

  /// Called after all of those.
  void finish();

  /// An element of the table gets its updates in order, whatever the number of threads. Raises if
  /// an index is out of range. Elements of 16 bits are only read or written.
  void run(Mode mode, const Arguments& in, void* table, void* tensor, double scale = 1) const;

 private:
  static constexpr size_t kMostIndices = 4;

  /// Strides or positions: in the tensor, in the table, and in each index.
  struct Place {
    int64_t tensor = 0, table = 0;
    std::array<int64_t, kMostIndices> indices{};

    void advance(const Place& strides, int64_t steps);
    bool operator==(const Place&) const = default;
  };

  struct Axis {
    int64_t size;
    Place strides;
  };

  struct Index {
    int slot;
    int64_t size, stride;
    bool wraps;

    int64_t position(int64_t index) const;
  };

  template <class T, class Combine>
  void run_as(const Arguments& in, T* table, T* tensor, bool is_read, Combine combine) const;
  template <class Visit>
  void for_each_run(Range lines, Visit visit) const;
  int64_t picked(const Arguments& in, const Place& at) const;

  Layout table_;
  std::vector<Axis> axes_;  ///< the innermost is a line
  std::vector<Index> indices_;
};

}  // namespace lazuli::kernels::LAZULI_ISA
