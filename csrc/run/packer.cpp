#include "run/packer.h"

#include <algorithm>

#include "run/device/array.h"
#include "run/host/packed.h"

namespace lazuli::run {
namespace {

constexpr int64_t kLongestWait = 32;  // runs

void settle_value(Value& value, const kernels::Packing* packing) {
  const c10::Storage memory = memory_of(value);
  if (packing == nullptr) {
    value.runs_until_packed = value.patience;
    if (rearranged_of(memory) != nullptr) relocate(value, to_host(memory));
  } else if (rearranged_of(memory) == nullptr && --value.runs_until_packed <= 0) {
    // What is read in both ways by turns is packed more rarely.
    value.runs_until_packed = value.patience = std::min(4 * value.patience, kLongestWait);
    relocate(value, hold(std::make_unique<Packed>(*packing, memory), value.bytes));
  }
}

}  // namespace

void Packer::settle(const Job& job) const {
  try {
    for (const ValueId input : job.graph->inputs) {
      const auto [packing, is_plain] = readings_[input];
      const ValuePtr& value = job.values[input];
      if ((packing != nullptr || is_plain) && value.use_count() > 1)
        settle_value(*value, is_plain ? nullptr : packing);
    }
  } catch (const c10::OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): any form will do.
  }
}

}  // namespace lazuli::run
