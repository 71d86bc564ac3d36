#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "run/job.h"

namespace lazuli::run {

/// The memory of a job's values while it runs, and the two kinds of step on them.
class Frame {
 public:
  explicit Frame(Job& job);

  /// Lets steps use up the inputs that only this job still refers to.
  void own_inputs() { owns_inputs_ = true; }

  /// Lets ATen calls go to kernels of our own, which round differently.
  void use_tuned_kernels() { is_tuned_ = true; }

  /// A step may write over the values in `expiring`, if nothing else shares them.
  void call_aten(const Node& node, std::span<const ValueId> expiring = {});
  /// Raises if one of the region's checks fails.
  void call_xla(const lower::Region& region, const pjrt::Executable& executable,
                std::span<const ValueId> expiring);

  c10::Storage& operator[](ValueId value) { return memory_[value]; }
  void release(ValueId value);

 private:
  bool owns_input(ValueId value) const;
  /// Memory that holds `value` and may be written: its own if possible, else a copy.
  c10::Storage writable(ValueId value, std::span<const ValueId> expiring) const;

  Job& job_;
  const Graph& graph_;
  std::vector<c10::Storage> memory_;
  bool owns_inputs_ = false;
  bool is_tuned_ = false;
};

}  // namespace lazuli::run
