#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "graph/call.h"

namespace lazuli::run {

/// The slices that a run has written over in its inputs, while it might still have to start again.
/// Saving those spares it a copy of a whole cache for each token that is added.
class UndoLog {
 public:
  /// Whether the call stores a few slices at indices of its first operand, which is large.
  static bool suits(const Call& call);

  /// Before such a call. The log shares the target's memory, so no later op writes over that
  /// unlogged.
  void save(const Call& call, std::span<const at::Tensor> operands);
  void restore();

 private:
  struct Entry {
    at::Tensor target;
    std::vector<int64_t> starts;  ///< of equally long runs of its bytes
    std::vector<char> runs;
  };

  std::vector<Entry> entries_;
};

}  // namespace lazuli::run
