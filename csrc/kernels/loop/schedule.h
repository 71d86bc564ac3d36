#pragma once

#include <vector>

#include "kernels/loop/primitives.h"
#include "kernels/loop/walk.h"

namespace lazuli::kernels::LAZULI_ISA {

/// How a loop runs: the size of its blocks and tasks, and what is done to each block.
struct Schedule {
  /// A term, two of them at once, or the expansion of one that has a value per row.
  struct Step {
    Term term;  ///< its operands are steps
    /// Empty for a load, a number or a constant.
    Operation operation;
    bool is_per_row = false;
    bool is_expansion = false;
    bool is_invariant = false;
    /// A load that has to be copied, because a store may overwrite it before its last use.
    bool is_copied = false;
    int32_t last_use = kNone;
    int32_t slot = kNone;
    /// The walks of the store into whose memory it may be computed, and of the load or store of
    /// which it fetches a later block as it goes.
    int32_t store = kNone, stream = kNone;
  };

  struct Store {
    int32_t step, walk;
    int64_t divisor;
    bool is_per_row;
  };

  explicit Schedule(const Loop& loop);

  int64_t size, row;
  int64_t block = 0, task = 0;  ///< in elements
  int64_t slot_bytes = 0;
  int32_t slots = 0;
  std::vector<Walk> walks;  ///< of the loads, then of the stores
  std::vector<Step> steps;
  std::vector<Store> stores;
  std::vector<int32_t> once, each_block;
};

}  // namespace lazuli::kernels::LAZULI_ISA
